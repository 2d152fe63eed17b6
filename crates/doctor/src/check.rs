//! One check's result. Only a pass can be made without a fix.

use std::{
    ffi::OsStr,
    path::{self, Path},
};

use rootnode_proto::labhost::{self, CheckStatus};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = CheckStatus))]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Warn,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Check {
    /// Stable, for programs to branch on.
    pub id: String,
    pub status: Status,
    /// What was found.
    pub detail: String,
    /// Lines for a root shell on the machine that was checked. Null for a pass.
    pub fix: Option<String>,
}

impl Check {
    pub fn pass(id: &str, detail: impl Into<String>) -> Self {
        Self { id: id.into(), status: Status::Pass, detail: detail.into(), fix: None }
    }

    pub fn warn(id: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Warn, fix: Some(fix.into()), ..Self::pass(id, detail) }
    }

    pub fn fail(id: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Fail, ..Self::warn(id, detail, fix) }
    }

    /// A fail when it is `fatal`, and otherwise a warning.
    pub fn flaw(fatal: bool, id: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        if fatal { Self::fail(id, detail, fix) } else { Self::warn(id, detail, fix) }
    }
}

impl From<Check> for labhost::Check {
    fn from(Check { id, status, detail, fix }: Check) -> Self {
        let status = match status {
            Status::Pass => CheckStatus::Pass,
            Status::Warn => CheckStatus::Warn,
            Status::Fail => CheckStatus::Fail,
        };
        Self { id, status: status.into(), detail, fix: fix.unwrap_or_default() }
    }
}

/// One shell word that stays text. A terminal acts on a pasted control character even inside
/// quotes, so each becomes U+FFFD.
pub fn quote(text: impl AsRef<OsStr>) -> String {
    let text = text.as_ref().to_string_lossy().replace(char::is_control, "\u{fffd}");
    // The one thing that cannot be quoted is a NUL, which is gone by now.
    shlex::try_quote(&text).unwrap_or_default().into_owned()
}

/// A path as one shell word that means the same in any directory.
pub fn quote_path(path: &Path) -> String {
    quote(path::absolute(path).unwrap_or_else(|_| path.into()))
}

#[cfg(test)]
mod tests {
    use super::quote;

    #[test]
    fn quoted_text_reaches_a_program_as_one_unchanged_word() {
        for text in ["", "a b", "it's", "$(echo x)`echo y`", "a;b|c&d", "\"\\", "*", "~", "#!"] {
            let script = format!("printf '[%s]' {}", quote(text));
            let shell = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(shell.stdout).unwrap(), format!("[{text}]"));
        }
        assert!(!quote("a\nb\x1b\0").contains(char::is_control));
    }
}
