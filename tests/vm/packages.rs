//! What the packages put on each machine, what apt leaves running, and what a purge leaves behind.

use crate::site::Site;

/// Restarting one of these closes students' shells, or cuts their downloads.
const PLATFORM_UNITS: &str = "platform-gateway";
const HOST_UNITS: &str = "labhost-agent egress-proxy docker";

pub fn undisturbed(Site { platform, host, .. }: &Site) -> [String; 3] {
    let started = "docker inspect --format '{{.State.StartedAt}}' $(docker ps -q)";
    [platform.pids(PLATFORM_UNITS), host.pids(HOST_UNITS), host.sh(started)]
}

pub fn keep_secrets_to_their_users(Site { platform, host, .. }: &Site) {
    let manuals = platform
        .sh("cd /usr/share; bash -n bash-completion/completions/platform-server.bash
         zcat man/man1/platform-server-add-host.1.gz; ls man/man1/rootnode*");
    assert!(manuals.contains("ROOTNODE_PKI_DIR") && manuals.contains("rootnode.1.gz"), "{manuals}");
    let reads = |user: &str, file: &str| {
        platform.try_sh(&format!("runuser -u {user} -- test -r /etc/rootnode/{file}")).is_ok()
    };
    for secret in ["key", "pki/ca.key", "pki/controller.key"] {
        assert!(reads("rootnode", secret) && !reads("rootnode_gateway", secret), "{secret}");
    }
    assert!(!reads("nobody", "server.env") && !reads("nobody", "gateway/gateway.key"));
    assert_eq!(host.sh("echo $(ls /etc/rootnode/pki)"), "ca.crt host-lab1.crt host-lab1.key");
    let proxy = host.pids("egress-proxy");
    assert_eq!(host.sh(&format!("stat -c %U /proc/{proxy}")), "rootnode_proxy");
    assert_eq!(host.sh("docker info --format '{{.LiveRestoreEnabled}}'"), "true");
}

/// As after an upgrade of libc. That ssh is restarted shows that needrestart acted.
pub fn needrestart_closes_no_shell(site: &Site) {
    let before = undisturbed(site);
    site.on_both(|vm| {
        let ssh = vm.pids("ssh");
        vm.sh("cd /usr/lib/x86_64-linux-gnu; cp -p libc.so.6 new; mv new libc.so.6
               cd; NEEDRESTART_MODE=a apt-get install -y --reinstall ./rootnode-*.deb");
        assert_ne!(vm.pids("ssh"), ssh);
    });
    assert_eq!(undisturbed(site), before);
}

pub fn a_purge_keeps_what_cannot_be_made_again(Site { platform, host, .. }: &Site) {
    host.sh("apt-get purge -y rootnode-lab-host; ! pgrep -x 'labhost-agent|egress-proxy'");
    platform.sh(
        "apt-get purge -y rootnode-platform; test -s /etc/rootnode/pki/ca.key; ! pgrep -x platform-server",
    );
    // A first install leaves an operator's daemon.json alone, and hides no container.
    let install = "dpkg -i ./*.deb >/dev/null; cat /etc/docker/daemon.json";
    assert_eq!(host.sh(&format!("echo {{}} >/etc/docker/daemon.json; {install}")), "{}");
    let made =
        host.sh(&format!("dpkg -P rootnode-lab-host; rm /etc/docker/daemon.json; {install} | jq"));
    assert!(made.contains("live-restore") && !made.contains("userns"), "{made}");
}
