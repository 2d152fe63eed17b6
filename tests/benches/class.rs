//! Times warm labs beside cold ones of an image that boots at once, and then a class's arrival.

use std::time::Instant;

use rootnode_tests::{
    api::{at_once, items},
    timing::{ROUNDS, Times, WARM_UP},
    wait::until,
    world::{World, policy},
};

const CLASS: usize = 200;

/// Waits until every pool is full and no host is at work, so that one figure does not pay for another.
fn at_rest(world: &World) {
    let missing = || -> i64 {
        let pools = items(world.api.get("/pools"));
        pools.iter().filter_map(|pool| Some(pool["warm"].as_i64()? - pool["ready"].as_i64()?)).sum()
    };
    while let before @ 1.. = missing() {
        until("the pools to grow", missing, |now| *now <= 0.max(before - 20));
    }
    let busy =
        "SELECT count(*) FROM labs WHERE released_at IS NULL AND settled_generation < generation";
    until("the host to finish", || world.platform.sql(busy), |count| count == "0");
}

fn main() {
    let kept = ("kept", "warm: 1, keep: [/data], keep_opened_late: true");
    let world = World::new(&[("warm", "warm: 1"), kept]);
    let (api, mut times) = (&world.api, Times::default());
    let mut worker = api.create("worker", "kept");
    println!("Medians of {ROUNDS} interleaved rounds");
    for _ in 0..WARM_UP + ROUNDS {
        at_rest(&world);
        let cold = times.take("cold create", || api.create("cold", "lab"));
        api.destroy(&cold).expect(200);
        let warm = times.take("warm create", || api.create("warm", "warm"));
        at_rest(&world);
        times.take("warm reset", || api.act(&warm, "reset").expect(200));
        api.destroy(&warm).expect(200);
        world.host().exec(&worker, "head -c 1048576 /dev/urandom >/data/progress.db");
        at_rest(&world);
        worker = times.take("warm reset with 1 MB", || api.act(&worker, "reset").expect(200));
    }
    times.print(
        &["warm create", "warm reset", "warm reset with 1 MB"].map(|name| (name, "cold create")),
    );

    world.write_policy(&policy(&[("class", &format!("warm: {CLASS}"))]));
    until("the policy", || api.get("/pools"), |pools| pools[0]["template"] == "class");
    at_rest(&world);
    let servers = [api.clone(), world.platform.start_server_on(7081)];
    let spans = at_once(CLASS, |number| {
        let began = Instant::now();
        servers[number % 2].create(&number.to_string(), "class");
        (began, Instant::now())
    });
    let (first, last) =
        (spans.iter().map(|span| span.0).min(), spans.iter().map(|span| span.1).max());
    let taken = last.zip(first).map_or(0.0, |(last, first)| (last - first).as_secs_f64() * 1000.0);
    let ratio = taken / times.median_ms("cold create");
    println!(
        "  {CLASS} warm creates at once on two servers: {taken:.0} ms, or {ratio:.2} cold creates"
    );
}
