//! Walks every state that an environment can reach, against a model of its host and its fleet.

use std::collections::HashSet;

use rootnode_api::{ErrorCode, Status};

use super::{LabState::*, expiry::Expiry, *};

const REQUESTS: [Request; 6] = [
    Request::Reset { clean: false },
    Request::Reset { clean: true },
    Request::Suspend,
    Request::Resume,
    Request::Destroy { discard_work: false },
    Request::Destroy { discard_work: true },
];

/// What a search for another lab finds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fleet {
    Cold,
    Warm,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct World {
    environment: Environment,
    /// The current lab's container holds work that is stored nowhere else.
    unsaved: bool,
}

/// One thing that happens. `before` is what it does to the lab before the platform decides.
#[derive(Clone, Debug)]
struct Move {
    before: Option<LabState>,
    input: Input,
}

#[derive(Debug)]
struct Outcome {
    world: World,
    effects: Vec<Effect>,
    /// A lab was removed with unsaved work in it.
    lost_work: bool,
}

fn lab(fleet: Fleet, keeps: bool) -> Lab {
    let warm = fleet == Fleet::Warm;
    Lab { state: if warm { Running } else { Starting }, used: warm, keeps }
}

fn asking(request: Request) -> Move {
    Move { before: None, input: Input::Request { request, silent_host: None } }
}

/// What a working host does next, unasked. A save then succeeds.
fn progress(world: World) -> Option<Move> {
    let (before, input) = match world.environment.lab.state {
        Starting => (Running, Input::Ready),
        Stopping => (Stopped, Input::Accepted),
        Saving => (Saving, Input::Saved),
        Removing | Removed => (Removed, Input::LabsGone),
        Running | Stopped | Missing => return None,
    };
    Some(Move { before: Some(before), input })
}

fn every_move(world: World) -> Vec<Move> {
    let happens = |input| Move { before: None, input };
    let failed =
        |code, untouched| happens(Input::Failed { failure: Failure::new(code, ""), untouched });
    let mut moves: Vec<_> = REQUESTS.map(asking).into_iter().chain(progress(world)).collect();
    let silent = |request| happens(Input::Request { request, silent_host: Some("h".into()) });
    moves.extend(REQUESTS.map(silent));
    moves.push(happens(Input::Expired(Expiry::Idle)));
    let state = world.environment.lab.state;
    if state.desired() != DesiredState::Absent {
        moves.push(happens(Input::Lost(Failure::new(ErrorCode::LabLost, ""))));
    }
    if state == Starting && !world.environment.lab.used {
        moves.push(happens(Input::Stranded(Failure::new(ErrorCode::FleetFull, ""))));
    }
    match state {
        Starting | Running => {
            let codes = [ErrorCode::ContainerExited, ErrorCode::LabLost, ErrorCode::StartFailed];
            moves.extend(codes.map(|code| failed(code, false)));
            moves.extend((!world.unsaved).then(|| failed(ErrorCode::ContainerExited, true)));
            moves.push(happens(Input::Accepted));
        }
        Stopping => moves.push(Move { before: Some(Missing), input: Input::Accepted }),
        Saving => moves.push(happens(Input::SaveFailed(String::new()))),
        _ => {}
    }
    moves
}

/// Carries a move out as `service` does. `None` when it is refused, which changes nothing.
fn play(mut world: World, Move { before, mut input }: Move, fleet: Fleet) -> Option<Outcome> {
    let current = &mut world.environment.lab;
    current.state = before.unwrap_or(current.state);
    current.used |= current.state == Running;
    let gone = |failure: &Failure| failure.code == ErrorCode::LabLost;
    world.unsaved &= current.state != Missing
        && !matches!(&input, Input::Saved)
        && !matches!(&input, Input::Lost(failure) | Input::Failed { failure, .. } if gone(failure));
    let (mut effects, mut lost_work) = (Vec::new(), false);
    'inputs: loop {
        for effect in decide(world.environment, input).ok()? {
            effects.push(effect.clone());
            let Environment { status, lab: current } = &mut world.environment;
            match effect {
                Effect::Want(DesiredState::Running) => current.state = Starting,
                Effect::Want(DesiredState::Stopped) => current.state = Stopping,
                Effect::Want(DesiredState::Absent) => {
                    current.state = Removing;
                    lost_work |= std::mem::take(&mut world.unsaved);
                }
                Effect::Save => current.state = Saving,
                Effect::Fail(_) if current.state == Saving => current.state = Stopped,
                Effect::Record(_, to) => {
                    assert!(is_documented(*status, to), "{status} to {to}");
                    *status = to;
                }
                Effect::Replace(why, _) if fleet == Fleet::Full => {
                    input = Input::NoRoom(why, Failure::new(ErrorCode::FleetFull, ""));
                    continue 'inputs;
                }
                Effect::Replace(why, disposal) => {
                    lost_work |=
                        std::mem::take(&mut world.unsaved) && disposal != Disposal::SetAside;
                    (*current, input) = (lab(fleet, current.keeps), Input::Replaced(why));
                    continue 'inputs;
                }
                _ => {}
            }
        }
        return Some(Outcome { world, effects, lost_work });
    }
}

/// The table of `docs/api.md`.
fn is_documented(from: Status, to: Status) -> bool {
    use Status::*;
    from == to
        || from != Destroyed && to == Destroying
        || matches!(
            (from, to),
            (Requested | Error | Destroying, Provisioning)
                | (Provisioning | Resetting | Suspended, Running)
                | (Provisioning | Resetting | Suspended | Running, Error)
                | (Running | Suspended | Error | Destroying, Resetting)
                | (Running, Suspended)
                | (Destroying, Destroyed)
        )
}

fn every_outcome(world: World) -> impl Iterator<Item = (Move, Outcome)> {
    let each = move |next: Move| {
        let played = move |fleet| Some((next.clone(), play(world, next.clone(), fleet)?));
        [Fleet::Cold, Fleet::Warm, Fleet::Full].into_iter().filter_map(played)
    };
    every_move(world).into_iter().flat_map(each)
}

fn reachable() -> HashSet<World> {
    let mut pending = Vec::new();
    for (fleet, keeps) in
        [Fleet::Cold, Fleet::Warm].into_iter().flat_map(|f| [(f, true), (f, false)])
    {
        let environment = Environment { status: Status::Requested, lab: lab(fleet, keeps) };
        let create = Move { before: None, input: Input::Created { template: String::new() } };
        pending.push(play(World { environment, unsaved: false }, create, fleet).unwrap().world);
    }
    let mut seen = HashSet::new();
    while let Some(world) = pending.pop() {
        if seen.insert(world) {
            pending.extend(every_outcome(world).map(|(_, outcome)| outcome.world));
            let Environment { status, lab } = world.environment;
            pending.extend(
                (status == Status::Running && lab.keeps)
                    .then_some(World { unsaved: true, ..world }),
            );
        }
    }
    let statuses: HashSet<_> = seen.iter().map(|world| world.environment.status).collect();
    let states: HashSet<_> = seen.iter().map(|world| world.environment.lab.state).collect();
    assert_eq!((statuses.len(), states.len()), (8, 8), "the model misses a state");
    seen
}

/// Lets a working host catch up.
fn settle(mut world: World) -> World {
    for _ in 0..4 {
        let Some(next) = progress(world) else { break };
        let outcome = play(world, next, Fleet::Cold).unwrap();
        assert!(!outcome.lost_work, "{world:?}");
        world = outcome.world;
    }
    world
}

#[test]
fn no_lab_is_removed_unsaved_unless_that_was_asked_for() {
    for world in reachable() {
        for (next, outcome) in every_outcome(world) {
            let discards = matches!(
                next.input,
                Input::Request {
                    request: Request::Reset { clean: true }
                        | Request::Destroy { discard_work: true },
                    ..
                }
            );
            assert!(discards || !outcome.lost_work, "{world:?} {next:?} {outcome:?}");
            assert!(discards || !outcome.effects.contains(&Effect::DeleteKeptWork));
        }
    }
}

#[test]
fn from_every_state_a_destroy_ends_it_and_a_resume_gives_the_student_their_work_back() {
    for world in reachable() {
        let destroy = asking(Request::Destroy { discard_work: false });
        let destroyed = settle(play(world, destroy, Fleet::Cold).unwrap().world);
        assert_eq!(destroyed.environment.status, Status::Destroyed, "{world:?}");

        let rest = settle(world);
        if rest.environment.status != Status::Destroyed {
            let resumed = play(rest, asking(Request::Resume), Fleet::Cold);
            let resumed = settle(resumed.unwrap_or_else(|| panic!("{rest:?} is stuck")).world);
            assert_eq!(
                (resumed.environment.status, resumed.unsaved),
                (Status::Running, rest.unsaved)
            );
        }
    }
}

#[test]
fn advice_names_no_request_that_would_be_refused() {
    for world in reachable() {
        for (word, request) in
            [("reset", REQUESTS[0]), ("resume", REQUESTS[3]), ("destroy", REQUESTS[4])]
        {
            let advised = world.environment.advice().contains(word);
            assert!(!advised || play(world, asking(request), Fleet::Cold).is_some(), "{world:?}");
        }
    }
}

#[test]
fn repeating_a_request_other_than_a_reset_does_nothing() {
    for world in reachable() {
        for request in &REQUESTS[2..] {
            let Some(first) = play(world, asking(*request), Fleet::Cold) else { continue };
            let second = play(first.world, asking(*request), Fleet::Cold).unwrap();
            assert_eq!(second.effects, [], "{world:?} {request:?}");
        }
    }
}
