//! Debian's docker-registry, on the outside.

use rootnode_tests::{command::command, world::World};

/// `more` is further top-level YAML. Registries with the same `name` share their images.
pub fn start(world: &World, name: &str, address: &str, more: &str) {
    let dir = &world.outside.dir;
    let (tls, more) = match more.strip_prefix("tls:") {
        Some(_) => (more, ""),
        None => ("", more),
    };
    let config = format!(
        "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {} }} }}\nhttp: {{ addr: '{address}', {tls} }}\n{more}",
        dir.join(name).display()
    );
    let file = dir.join(format!("{address}.yml"));
    std::fs::write(&file, config).unwrap();
    world
        .outside
        .start(&format!("{name}-{address}"), command("docker-registry", ["serve"]).arg(file));
    let listening =
        || crate::packets::connects(&world.outside.network, None, address.parse().unwrap());
    rootnode_tests::wait::until("the registry", listening, |up| *up);
}
