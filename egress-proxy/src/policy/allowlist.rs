//! `allowlist.conf`: the part of Squid's syntax that lists destinations.
//!
//! A line is understood or the whole file is refused. Skipping one could drop a restriction.

use std::{collections::HashMap, str::FromStr};

use rootnode_proto::allow::Rule;

use super::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Deny,
}

#[derive(Debug, Default)]
pub struct Allowlist {
    acls: Vec<Rules>,
    /// What to do with which of `acls`. The first match decides.
    access: Vec<(Action, usize)>,
    /// Entries on lines of their own.
    bare: Rules,
}

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct LineError {
    line: usize,
    problem: String,
}

impl Allowlist {
    pub(super) fn steps(&self) -> impl Iterator<Item = (Action, &Rules)> {
        let access = self.access.iter().map(|&(action, acl)| (action, &self.acls[acl]));
        access.chain([(Action::Allow, &self.bare)])
    }
}

impl FromStr for Allowlist {
    type Err = LineError;

    fn from_str(text: &str) -> Result<Self, LineError> {
        let mut parser = Parser::default();
        for (line, statement) in statements(text) {
            let words = statement.split_whitespace().take_while(|word| !word.starts_with('#'));
            let words: Vec<_> = words.collect();
            parser.statement(&words).map_err(|problem| LineError { line, problem })?;
        }
        Ok(parser.finish())
    }
}

/// Joins each line that ends in a backslash to the next, and numbers the result by its first line.
fn statements(text: &str) -> Vec<(usize, String)> {
    let mut statements = Vec::new();
    let mut open = None;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.starts_with('#') {
            continue;
        }
        let (first, mut statement) = open.take().unwrap_or((number, String::new()));
        statement.push_str(line.strip_suffix('\\').unwrap_or(line));
        if line.ends_with('\\') {
            open = Some((first, statement));
        } else {
            statements.push((first, statement));
        }
    }
    statements.extend(open);
    statements
}

#[derive(Default)]
struct Parser {
    list: Allowlist,
    /// Each acl's place in the list, by its name in lower case.
    places: HashMap<String, usize>,
    denied_all: bool,
}

impl Parser {
    fn statement(&mut self, words: &[&str]) -> Result<(), String> {
        let Some((first, rest)) = words.split_first() else { return Ok(()) };
        match first.to_ascii_lowercase().as_str() {
            "acl" => self.acl(rest),
            "http_access" => self.http_access(rest),
            _ if rest.is_empty() => entry(first).map(|rule| self.list.bare.insert(rule)),
            _ => Err(format!(
                "`{}` is not supported; write one entry a line, `acl NAME dstdomain ENTRY...` \
                 or `http_access allow|deny NAME`",
                words.join(" ").escape_debug()
            )),
        }
    }

    fn acl(&mut self, words: &[&str]) -> Result<(), String> {
        let [name, kind, entries @ ..] = words else {
            return Err("write `acl NAME dstdomain ENTRY...`".into());
        };
        if !kind.eq_ignore_ascii_case("dstdomain") {
            return Err(format!(
                "acl type {kind:?} is not supported; write `acl NAME dstdomain ENTRY...`, where \
                 an entry is `example.org`, `.example.org`, `example.org:8443` or \
                 `192.168.5.10:5000`"
            ));
        }
        if name.eq_ignore_ascii_case("all") || name.starts_with('!') {
            return Err(format!("{name:?} cannot name an acl; choose another name"));
        }
        let next = self.list.acls.len();
        let place = *self.places.entry(name.to_ascii_lowercase()).or_insert(next);
        if place == next {
            self.list.acls.push(Rules::default());
        }
        // `-n` turns off reverse lookups, which are never made here. `--` ends the options.
        for word in entries.iter().skip_while(|word| matches!(**word, "-n" | "--")) {
            self.list.acls[place].insert(entry(word)?);
        }
        Ok(())
    }

    fn http_access(&mut self, words: &[&str]) -> Result<(), String> {
        const FORM: &str = "write `http_access allow NAME` or `http_access deny NAME`, \
                            with one acl and no `!`";
        let [action, name] = words else { return Err(FORM.into()) };
        let action = match action.to_ascii_lowercase().as_str() {
            "allow" if !name.starts_with('!') => Action::Allow,
            "deny" if !name.starts_with('!') => Action::Deny,
            _ => return Err(FORM.into()),
        };
        match (action, name.to_ascii_lowercase().as_str()) {
            (Action::Allow, "all") => {
                return Err("`allow all` is not supported; list the hosts that labs need".into());
            }
            (Action::Allow, _) if self.denied_all => {
                return Err("this has no effect after `http_access deny all`; move it up".into());
            }
            (Action::Deny, "all") => self.denied_all = true,
            (_, key) => {
                let missing = || format!("no `acl {name} dstdomain` line comes before this");
                self.list.access.push((action, *self.places.get(key).ok_or_else(missing)?));
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Allowlist {
        // A file without `http_access` is the fragment that a squid.conf includes and allows.
        if self.list.access.is_empty() && !self.denied_all {
            self.list.access = (0..self.list.acls.len()).map(|acl| (Action::Allow, acl)).collect();
        }
        self.list
    }
}

fn entry(word: &str) -> Result<Rule, String> {
    if word.starts_with(['"', '\'']) {
        return Err(format!("{word} names another file; copy its entries here, one a line"));
    }
    if word.starts_with('-') {
        return Err(format!("option {word:?} is not supported; remove it"));
    }
    word.parse().map_err(|error| format!("{word:?}: {error}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::policy::Policy;

    fn allows(text: &str, name: &str) -> bool {
        let policy = Policy { file: &text.parse().unwrap(), template: &Rules::default() };
        policy.resolves(&name.parse().unwrap())
    }

    #[test]
    fn the_shipped_file_allows_the_registries_and_no_whole_cdn() {
        let shipped = include_str!("../../allowlist.conf");
        for name in ["registry-1.docker.io", "ghcr.io", "cdn06.quay.io"] {
            assert!(allows(shipped, name), "{name}");
        }
        for name in ["raw.githubusercontent.com", "x.ghcr.io", "example.org"] {
            assert!(!allows(shipped, name), "{name}");
        }
    }

    #[test]
    fn a_file_from_another_editor_works() {
        let text = "# c.test \\\r\nACL Sites\tDSTDOMAIN -n A.test \\\r\n  # c.test\r\n  \
                    .b.test # c.test\r\n\r\n  d.test  \r\n";
        for name in ["a.test", "x.b.test", "d.test"] {
            assert!(allows(text, name), "{name}");
        }
        assert!(!allows(text, "c.test"));
    }

    #[test]
    fn a_file_that_only_denies_allows_nothing() {
        for last in ["http_access deny a", "http_access deny all"] {
            let text = format!("acl a dstdomain a.test\nacl b dstdomain b.test\n{last}");
            assert!(!allows(&text, "a.test") && !allows(&text, "b.test"));
        }
    }

    #[test]
    fn what_is_not_supported_is_refused_by_line() {
        for (line, advice) in [
            ("*.b.test", "`.b.test`"),
            ("acl b dstdom_regex .*", "acl NAME dstdomain"),
            ("acl b", "acl NAME dstdomain"),
            ("acl all dstdomain b.test", "another name"),
            ("acl b dstdomain \"/etc/squid/sites\"", "copy its entries"),
            ("acl b dstdomain -i b.test", "remove it"),
            ("cache deny all", "one entry a line"),
            ("http_access allow all", "list the hosts"),
            ("http_access allow !a", "no `!`"),
            ("http_access allow a localnet", "one acl"),
            ("http_access deny b", "no `acl b dstdomain`"),
            ("http_access allow a", "move it up"),
        ] {
            let text = format!("acl a dstdomain \\\n a.test\nhttp_access deny all\n{line}\n");
            let error = text.parse::<Allowlist>().unwrap_err().to_string();
            assert!(error.starts_with("line 4: ") && error.contains(advice), "{line}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_text_allows_a_name_that_it_does_not_hold(
            text in "((acl a dstdomain|http_access (allow|deny)|!?a|all|[.*#\\\\]|\\PC)[ \n]){0,9}",
        ) {
            match text.parse::<Allowlist>() {
                Ok(_) => prop_assert!(!allows(&text, "unlisted.example")),
                Err(error) => prop_assert!((1..=text.lines().count()).contains(&error.line)),
            }
        }
    }
}
