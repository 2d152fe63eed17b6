//! Whether one end's certificate works, and for how much longer.

use std::{
    os::unix::fs::MetadataExt,
    path::absolute,
    time::{Duration, SystemTime},
};

use rootnode_certs::{Role, tls::Files};

use crate::{Check, quote, quote_path};

const DAY_SECS: u64 = 24 * 60 * 60;
/// Someone who runs the doctor once a month still hears of the CA's expiry in time.
const NOTICE: Duration = Duration::from_secs(35 * DAY_SECS);

struct Facts {
    /// Why the other end would refuse it.
    refusal: Option<String>,
    /// Until the certificate or its CA expires.
    left: Option<Duration>,
    ca_left: Option<Duration>,
    /// It should have been renewed long ago.
    overdue: bool,
    of_older_ca: bool,
    key_mode: Option<u32>,
    ca_key_here: bool,
}

pub fn check(id: &str, files: &Files, role: &Role) -> Check {
    let usable = match role {
        Role::Controller | Role::Gateway => files.verify_caller(role),
        Role::Host(_) => files.server(role).map(drop),
    };
    let left = |end: anyhow::Result<SystemTime>| {
        Some(end.ok()?.duration_since(SystemTime::now()).unwrap_or_default())
    };
    let facts = Facts {
        // A PEM error can quote a line of the key, so only TLS's own verdict is passed on.
        refusal: usable.err().map(|error| match error.root_cause().to_string() {
            cause if cause.starts_with("invalid peer certificate") => format!("{error}: {cause}"),
            _ => format!("unusable files: {error}"),
        }),
        left: left(files.expiry()),
        ca_left: left(files.ca_expiry()),
        overdue: files.leaf().is_ok_and(|leaf| leaf.is_overdue()),
        of_older_ca: files.is_of_older_ca(),
        key_mode: files.key.metadata().ok().map(|key| key.mode()),
        ca_key_here: files.ca.with_file_name("ca.key").exists(),
    };
    judge(id, files, role, &facts)
}

fn judge(id: &str, files: &Files, role: &Role, facts: &Facts) -> Check {
    let ca_ends = facts.ca_left.is_some_and(|left| left < NOTICE);
    let subject = if ca_ends { "its CA" } else { "it" };
    let days = facts.left.unwrap_or_default().as_secs() / DAY_SECS;
    let reissue = reissue(files, role, facts.ca_key_here, ca_ends);
    match (&facts.refusal, facts.left) {
        (_, Some(Duration::ZERO)) => Check::fail(id, format!("{subject} has expired"), reissue),
        (Some(refusal), _) => Check::fail(id, refusal, reissue),
        _ if facts.of_older_ca => Check::warn(
            id,
            "it is still of the older CA",
            "# Go on with \"Rotate the CA\" in docs/certificates.md.",
        ),
        _ if ca_ends => Check::warn(
            id,
            format!(
                "its CA expires within {} day(s)",
                facts.ca_left.unwrap_or_default().as_secs() / DAY_SECS + 1
            ),
            format!(
                "# \"Rotate the CA\" in docs/certificates.md does this with no outage.\n{reissue}"
            ),
        ),
        _ if facts.overdue => Check::warn(
            id,
            format!("it has not been renewed, and expires within {} day(s)", days + 1),
            format!(
                "{reissue}\n# The server's log says why renewal fails: see docs/certificates.md."
            ),
        ),
        _ if facts.key_mode.is_some_and(|mode| mode & 0o007 != 0) => {
            let fix = format!("chmod o= {}", quote_path(&files.key));
            Check::warn(id, "its private key is open to every user", fix)
        }
        _ => Check::pass(id, format!("valid for {days} more days")),
    }
}

/// `rootnode-certs` never overwrites, so the old files are first moved aside.
fn reissue(files: &Files, role: &Role, ca_key_here: bool, new_ca: bool) -> String {
    let dir = absolute(&files.ca).unwrap_or_default().with_file_name("");
    let mut lines = vec![if ca_key_here {
        format!("pki={}", quote(&dir))
    } else {
        "# On the machine that keeps ca.key, with pki set to its directory.".into()
    }];
    let mut issue = |stem: &str, what: &str| {
        lines.push(format!(
            "for f in \"${{pki:?}}\"/{stem}.crt \"$pki\"/{stem}.key; do \
             [ ! -e \"$f\" ] || mv --backup=numbered \"$f\" \"$f.old\"; done\n\
             rootnode-certs --dir \"${{pki:?}}\" {what}"
        ));
    };
    if new_ca {
        issue("ca", "ca\n# Every other certificate must now be issued again, and ca.crt replaced.");
    }
    let stem = role.file_stem();
    match role {
        Role::Controller | Role::Gateway => issue(&stem, &stem),
        Role::Host(host) => issue(&stem, &format!("host {host}")),
    }
    if !ca_key_here || files.certificate.file_stem() != Some(stem.as_ref()) {
        let [ca, certificate, key] =
            [&files.ca, &files.certificate, &files.key].map(|f| quote_path(f));
        lines.push(format!(
            "# Then copy ca.crt, {stem}.crt and {stem}.key to {ca}, {certificate} and {key} on the \
             machine that was checked."
        ));
    }
    // A running agent reloads its files, but one that found them unusable has not started.
    if matches!(role, Role::Host(_)) {
        let comment = if ca_key_here { "" } else { "# Then, there: " };
        lines.push(format!("{comment}systemctl start labhost-agent"));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::Status;

    #[test]
    fn a_sound_ca_is_kept_and_its_key_is_never_sent_for() {
        let role = Role::Host("a".parse().unwrap());
        let files = Files::in_dir(Path::new("/etc/rootnode/pki"), &role);
        let facts = Facts {
            refusal: None,
            left: Some(NOTICE / 2),
            ca_left: Some(NOTICE * 9),
            overdue: true,
            of_older_ca: false,
            key_mode: Some(0o600),
            ca_key_here: false,
        };
        let check = judge("certificate", &files, &role, &facts);
        let fix = check.fix.unwrap();
        assert_eq!(check.status, Status::Warn);
        assert_eq!(check.detail, "it has not been renewed, and expires within 18 day(s)");
        let renewing = Facts { overdue: false, ..facts };
        assert_eq!(judge("certificate", &files, &role, &renewing).status, Status::Pass);
        assert!(fix.starts_with("# On the machine that keeps ca.key") && !fix.contains("/ca.key"));
    }
}
