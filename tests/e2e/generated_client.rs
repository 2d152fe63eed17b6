//! A client that is generated from the OpenAPI document works with no edit.

use std::fs;

use rootnode_tests::world::World;

use crate::manual::as_operator;

#[test]
fn a_python_client_creates_resets_states_a_cohort_and_downloads_work() {
    let world = World::new(&[("kept", "keep: [/data], files: { /data/starter: hello }")]);
    let dir = &world.platform.machine.dir;
    fs::write(dir.join("openapi.json"), world.api.get("/openapi.json").to_string()).unwrap();
    fs::write(dir.join("uses.py"), include_str!("generated_client.py")).unwrap();
    let script = format!(
        r#"cd {}
        tools=$(dirname "$(command -v openapi-python-client)")
        openapi-python-client generate --path openapi.json --meta none --output-path rootnode_client \
          --fail-on-warning
        "$tools/mypy" --strict --follow-imports=silent uses.py
        "$tools/python" uses.py"#,
        dir.display()
    );
    let printed = as_operator(&world, &script).unwrap();
    assert!(printed.contains("data/starter"), "{printed}");
}
