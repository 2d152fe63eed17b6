//! The same work timed on two sides, printed as a Markdown table of medians.

use std::time::Instant;

/// The job of work that should take as long at any size.
pub const FIXED: &str = "no";

struct Row {
    work: String,
    job: &'static str,
    ms: [Vec<f64>; 2],
}

#[derive(Default)]
pub struct Table(Vec<Row>);

impl Table {
    /// `work` is a call, and after a comma any remark. `job` says what its job grows with.
    pub fn time<T>(
        &mut self,
        side: usize,
        work: &str,
        job: &'static str,
        run: impl FnOnce() -> T,
    ) -> T {
        let began = Instant::now();
        let outcome = run();
        self.add(side, work, job, began);
        outcome
    }

    /// For work that ends now.
    pub fn add(&mut self, side: usize, work: &str, job: &'static str, began: Instant) {
        let ms = began.elapsed().as_secs_f64() * 1000.0;
        let row = self.0.iter().position(|row| row.work == work).unwrap_or_else(|| {
            self.0.push(Row { work: work.into(), job, ms: Default::default() });
            self.0.len() - 1
        });
        self.0[row].ms[side].push(ms);
    }

    /// Fails unless each of these calls, with or without arguments, has a row.
    #[track_caller]
    pub fn assert_covers(&self, calls: &[String]) {
        let timed = |call: &str| {
            let mut rests = self.0.iter().filter_map(|row| row.work.strip_prefix(call));
            rests.any(|rest| rest.is_empty() || rest.starts_with([',', '?', ' ']))
        };
        let missing: Vec<_> = calls.iter().filter(|call| !timed(call)).collect();
        assert!(!calls.is_empty() && missing.is_empty(), "not timed: {missing:?}");
    }

    pub fn print(self, [work, first, second]: [&str; 3]) {
        println!("| {work} | {first}, ms | {second}, ms | Ratio | Its job grows |");
        println!("|---|--:|--:|--:|---|");
        for Row { work, job, ms } in self.0 {
            let [first, second] = ms.map(rootnode_tests::bench::median);
            let (call, ratio) = (call_of(&work), second / first);
            let [first, second] =
                [first, second].map(|ms| format!("{ms:.*}", usize::from(ms < 100.0)));
            println!(
                "| `{call}`{} | {first} | {second} | {ratio:.1} | {job} |",
                &work[call.len()..]
            );
        }
        println!();
    }
}

fn call_of(work: &str) -> &str {
    work.split_once(", ").map_or(work, |(call, _)| call)
}

/// The call in a row's name, with `values` in place of its `{parameters}`.
pub fn filled(work: &str, values: &[&str]) -> String {
    values.iter().fold(call_of(work).to_owned(), |call, value| {
        let (before, rest) = call.split_once('{').expect("a parameter for each value");
        format!("{before}{value}{}", rest.split_once('}').expect("a closing brace").1)
    })
}
