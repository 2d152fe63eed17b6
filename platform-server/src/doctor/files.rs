//! The policy, the seed and the API key. Of a bad file, only the key and the line are told.

use std::{
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
};

use rootnode_doctor::{Check, quote_path};
use rootnode_service::read_text;

use crate::{
    config::{self, Policy, SeededHost},
    settings::Settings,
};

const SHIPPED_POLICY: &str = include_str!("../../../config/resource-policy.yaml");
const SHIPPED_SEED: &str = include_str!("../../../config/lab-hosts.seed.yaml");
/// Longer than any path of keys that the files have.
const MAX_KEY_LEN: usize = 200;

pub fn edit(path: &Path, line: usize) -> String {
    format!("${{EDITOR:-vi}} +{line} {}", quote_path(path))
}

fn others_may(path: &Path, permission: u32) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & permission != 0)
}

fn io_kind(error: &anyhow::Error) -> Option<ErrorKind> {
    error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind)
}

fn not_readable(id: &str, path: &Path) -> Check {
    let fix = format!("chown \"${{SERVER_USER:?}}\" {0} && chmod u+r {0}", quote_path(path));
    let fix = format!("# Set SERVER_USER to the user that runs the server and the doctor.\n{fix}");
    Check::fail(id, "this user may not read it", fix)
}

pub fn policy(path: &Path) -> (Check, Option<Policy>) {
    const ID: &str = "policy-file";
    match read_text(path).and_then(|text| Policy::parse(&text)) {
        Ok(policy) => {
            let detail = format!("{} template(s)", policy.templates.len());
            (guarded(path, Check::pass(ID, detail)), Some(policy))
        }
        Err(error) => (refused(ID, path, &error, SHIPPED_POLICY), None),
    }
}

pub fn privileged(path: &Path, policy: &Policy) -> Option<Check> {
    let templates = policy.templates.iter().filter(|(_, template)| template.spec.privileged);
    let names: Vec<_> = templates.map(|(name, _)| name.as_str()).collect();
    let detail = format!(
        "a student in a lab of {} is root on its host, and can read every classmate's work",
        names.join(", ")
    );
    let fix = format!(
        "# Once the hosts remap users, write `nested: true` in place of `privileged: true`. k3s then\n\
         # needs the kubelet drop-in that the shipped policy has under `files`.\n{}",
        edit(path, 1)
    );
    (!names.is_empty()).then(|| Check::warn("privileged-templates", detail, fix))
}

pub fn seed(path: &Path, database_has_hosts: bool) -> (Check, Vec<SeededHost>) {
    const ID: &str = "seed-file";
    match config::seeded_hosts(path) {
        Ok(hosts) => {
            let check = match hosts.len() {
                0 if !database_has_hosts => Check::warn(ID, "it lists no host", edit(path, 1)),
                listed => Check::pass(ID, format!("{listed} host(s)")),
            };
            (guarded(path, check), hosts)
        }
        Err(error) => (refused(ID, path, &error, SHIPPED_SEED), Vec::new()),
    }
}

/// Whoever can edit these files decides what runs, privileged, and where.
fn guarded(path: &Path, otherwise: Check) -> Check {
    if others_may(path, 0o002) {
        Check::fail(
            &otherwise.id,
            "every user may change it",
            format!("chmod o-w {}", quote_path(path)),
        )
    } else {
        otherwise
    }
}

fn refused(id: &str, path: &Path, error: &anyhow::Error, shipped: &str) -> Check {
    match io_kind(error) {
        Some(ErrorKind::NotFound) => {
            let (dir, file) = (quote_path(&path.with_file_name(".")), quote_path(path));
            let fix = format!("mkdir -p {dir} && cat >{file} <<'END'\n{shipped}END");
            Check::fail(id, "it does not exist, and the server does not start without it", fix)
        }
        Some(ErrorKind::PermissionDenied) => not_readable(id, path),
        Some(kind) => Check::fail(id, format!("it cannot be read as text: {kind}"), edit(path, 1)),
        None => {
            let (what, line) = locate(&error.root_cause().to_string());
            let place = line.map(|line| format!(" at line {line}")).unwrap_or_default();
            Check::fail(id, format!("{what}{place}"), edit(path, line.unwrap_or(1)))
        }
    }
}

/// Takes the key and the line out of `path.to.key: problem at line N`. The problem may quote a
/// value, so none of it is kept.
fn locate(message: &str) -> (String, Option<usize>) {
    let is_key = |text: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-/[]".contains(c);
        (1..=MAX_KEY_LEN).contains(&text.len()) && text.chars().all(plain)
    };
    let (path, problem) =
        message.split_once(": ").filter(|(path, _)| is_key(path)).unwrap_or(("", message));
    let field = |kind: &str| {
        let (name, _) = problem.strip_prefix(kind)?.strip_prefix(" field `")?.split_once('`')?;
        let dot = if path.is_empty() { "" } else { "." };
        is_key(name).then(|| format!("{kind} key {path}{dot}{name}"))
    };
    let what = field("unknown").or_else(|| field("missing")).unwrap_or_else(|| match path {
        "" => "it is not YAML of the expected shape".into(),
        _ => format!("{path} is not valid"),
    });
    // A syntax error goes on to name where the enclosing block began.
    let own = message.rsplit_once(", while ").filter(|_| path.is_empty());
    let line = own.map_or(message, |(own, _)| own).rsplit_once(" at line ");
    (what, line.and_then(|(_, rest)| rest.split(' ').next()?.parse().ok()))
}

pub fn key(settings: &Settings) -> Check {
    const ID: &str = "api-key";
    match (settings.key(), &settings.key_file) {
        (Ok(_), Some(file)) if others_may(file, 0o006) => Check::warn(
            ID,
            "its file is open to every user",
            format!("chmod o= {}", quote_path(file)),
        ),
        (Ok(_), _) => Check::pass(ID, "it is set, and long enough"),
        (Err(error), Some(file)) if io_kind(&error) == Some(ErrorKind::PermissionDenied) => {
            not_readable(ID, file)
        }
        (Err(error), Some(file)) => {
            let fix =
                format!("openssl rand -hex 32 | install -D -m 600 /dev/stdin {}", quote_path(file));
            Check::fail(ID, error.root_cause().to_string(), fix)
        }
        (Err(error), None) => {
            let fix = "# Give the server and its callers the same key.\n\
                       export ROOTNODE_KEY=\"$(openssl rand -hex 32)\"";
            Check::fail(ID, error.to_string(), fix)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(text: &str) -> (String, Option<usize>) {
        locate(&Policy::parse(text).err().unwrap().root_cause().to_string())
    }

    #[test]
    fn an_error_keeps_its_key_and_line_and_loses_its_value() {
        for (line, what) in [
            ("memory_mb: hunter2", "templates.a.memory_mb is not valid"),
            ("memory_mb: 'a: hunter2 at line 77, while'", "templates.a.memory_mb is not valid"),
            ("pasword: hunter2", "unknown key templates.a.pasword"),
            ("idle_after: 5 hunter2", "templates.a.idle_after is not valid"),
            ("allow: ['*.hunter2']", "templates.a.allow is not valid"),
            ("env: hunter2", "templates.a.env is not valid"),
            ("env: { A: [hunter2] }", "templates.a.env.A is not valid"),
            ("env: @hunter2", "it is not YAML of the expected shape"),
        ] {
            let text = format!("templates:\n  a:\n    image: x\n    {line}\n");
            assert_eq!(located(&text), (what.into(), Some(4)), "{line}");
        }
        for text in ["hunter2", "[hunter2]", "*hunter2", "!hunter2 x", "templates: !!int hunter2"] {
            assert!(!located(text).0.contains("hunter2"), "{text}");
        }
    }
}
