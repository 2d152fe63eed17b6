//! Builds a version's packages, and pastes that version's install guide into the VMs.

use std::{env, fs, path::PathBuf};

use rootnode_tests::{
    api::items,
    command::{build_dir, command, released_dir, run},
    manual::blocks,
};
use serde_json::Value;

use crate::{
    machine::Vm,
    site::{POLICY, Site},
};

pub struct Version {
    sources: PathBuf,
    programs: PathBuf,
}

impl Version {
    /// `ROOTNODE_BINARIES` names programs other than this build's, such as those of `cargo install`.
    pub fn present() -> Self {
        let programs = env::var_os("ROOTNODE_BINARIES").map_or_else(build_dir, Into::into);
        Self { sources: concat!(env!("CARGO_MANIFEST_DIR"), "/..").into(), programs }
    }

    pub fn released() -> Self {
        let sources = released_dir();
        Self { programs: sources.join("target/debug"), sources }
    }

    pub fn blocks(&self, page: &str, heading: &str) -> Vec<String> {
        let blocks = blocks(self.sources.join("docs").join(page), heading, "sh");
        assert!(!blocks.is_empty(), "{heading}");
        blocks
    }

    #[track_caller]
    pub fn paste(&self, vm: &Vm, page: &str, heading: &str) -> String {
        vm.sh(&self.blocks(page, heading).concat())
    }

    /// Leaves each VM its package, and no other, in root's home.
    pub fn hand_out(&self, site: &Site) {
        let out = tempfile::tempdir_in(site.dir.path()).unwrap();
        let mut build = command(self.sources.join("deploy/deb.sh"), [&self.programs, out.path()]);
        run(build.env("DPKG_DEB_COMPRESSOR_TYPE", "none")).unwrap();
        site.on_both(|vm| {
            let mut files = fs::read_dir(&out).unwrap().flatten();
            let package =
                files.find(|file| file.file_name().display().to_string().contains(vm.name));
            let package = package.unwrap();
            vm.feed(
                &package.path(),
                &format!("rm -f ./*.deb; cat >{}", package.file_name().display()),
            );
        });
    }

    /// Goes through the guide, and returns the first student's environment. `policy` edits the one
    /// that the package brought, and `load` gives the host its images.
    pub fn install(
        &self,
        site: &Site,
        policy: impl Fn(&str) -> String,
        load: impl Fn(&Site),
    ) -> Value {
        let Site { platform, host, outside, .. } = site;
        let step = |vm, heading| {
            site.step(heading);
            self.paste(vm, "install.md", heading)
        };
        self.hand_out(site);
        step(platform, "1. The platform");
        site.apply_policy(&policy(&platform.sh(&format!("cat {POLICY}"))));
        step(platform, "2. Register a lab host");
        let bundle = "/var/lib/rootnode/lab1.bundle";
        host.write("lab1.bundle", &platform.sh(&format!("cat {bundle}; rm {bundle}")));
        assert!(step(host, "3. The lab host").contains("It offers labs"));
        site.step("images");
        load(site);
        let chain = platform.sh(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=labs \
               -addext 'subjectAltName=DNS:labs.example.org,DNS:*.labs.example.org' -keyout privkey.pem | tee fullchain.pem",
        );
        fs::write(outside.dir.join("fullchain.pem"), chain).unwrap();
        step(platform, "4. The gateway");
        let said = step(platform, "5. The first lab");
        let first = items(site.api().get("/environments?student_id=first-student")).remove(0);
        assert_eq!(said.lines().last().unwrap(), first["url"]);
        first
    }
}
