//! Long runs are sampled by a seed, and run whole under `tests/run.sh --soak`.

use rand::{SeedableRng, rngs::StdRng};

pub fn soak() -> bool {
    std::env::var_os("ROOTNODE_SOAK").is_some()
}

pub fn rng() -> StdRng {
    let seed = std::env::var("ROOTNODE_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    println!("ROOTNODE_SEED={seed}");
    StdRng::seed_from_u64(seed)
}
