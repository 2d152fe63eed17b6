//! Real Chromium. Screenshots of every page are left in the build directory's `screenshots`.

use rootnode_tests::{
    api::text,
    command::{command, run},
    image,
    wait::until_ok,
    world::{Browser, GATEWAY_URL, World, lab_hostname},
};

fn use_the_shell(browser: &mut Browser) {
    browser.wait_for_text("lab# ");
    browser.type_line("echo answer-$((6 * 7))");
    browser.wait_for_text("answer-42");
}

/// What a page can try on `host`: a socket, which says whether it opened, and a request and a
/// frame, which leave the page's own name there.
fn reach(host: &str) -> String {
    format!(
        "fetch('http://{host}/api/progress',
               {{method: 'POST', body: location.host, mode: 'no-cors', credentials: 'include'}})
           .catch(() => {{}})
           .then(() => new Promise(onload => document.body.append(Object.assign(
             document.createElement('iframe'),
             {{src: 'http://{host}/test/set?set-cookie=framed=' + location.host + ';Path=/', onload}}))))
           .then(() => new Promise(done => Object.assign(
             new WebSocket('ws://{host}/shell-ws'),
             {{onopen: () => done('socket'), onerror: () => done('')}})))"
    )
}

#[test]
fn a_link_opens_the_lab_through_every_status_and_no_other_labs_page_gets_in() {
    let gated = "ready_command: [test, -e, /tmp/go]";
    let world = World::new(&[("gated", gated)]);
    world.start_gateway(&[]);
    let mut browser = Browser::start(&world.platform.machine);
    let lab = world.api.no_wait().try_create("s", "gated").expect(202);
    let link = text(&lab["url"]);
    let let_it_start = || {
        until_ok("the new container", || {
            let newest = world.host().docker(&["ps", "--latest", "--quiet"]);
            world.host().try_docker(&["exec", &newest, "mkdir", "/tmp/go"])
        })
    };
    browser.go(link);
    browser.wait_for_text("is starting");
    browser.screenshot("starting");
    let_it_start();
    use_the_shell(&mut browser);
    browser.screenshot("lab");
    assert_eq!(browser.evaluate("document.cookie"), "");

    world.api.no_wait().act(&lab, "reset").expect(202);
    browser.wait_for_text("[closed]");
    browser.go(link);
    browser.wait_for_text("is starting");
    let_it_start();
    use_the_shell(&mut browser);

    // The browser holds this lab's cookie while it shows another lab's page.
    let other = world.api.create("other", "lab");
    let own = lab_hostname(&lab);
    assert_eq!(browser.evaluate(&reach(&own)), "socket");
    browser.go(text(&other["url"]));
    browser.wait_for(
        "document.title + location.host",
        &format!("Stand-in lab{}", lab_hostname(&other)),
    );
    assert_eq!(browser.evaluate(&reach(&own)), "");
    assert_eq!(world.host().exec(&world.api.read(&lab), "cat /data/progress.db"), own);
    browser.evaluate(&format!("location = 'http://{own}/'"));
    browser.wait_for_text("Another page sent you here");
    browser.screenshot("foreign");

    // A link on a course's page works, and the lab is not told of it or of the login code.
    browser.go("data:text/html,syllabus");
    browser.wait_for_text("syllabus");
    browser.evaluate(&format!("location = '{link}'"));
    use_the_shell(&mut browser);
    assert_eq!(browser.evaluate("document.referrer"), "");
    assert_eq!(browser.evaluate("document.cookie"), format!("framed={own}"));

    let shows = |browser: &mut Browser, url: &str, words: &str, name: &str| {
        browser.go(url);
        browser.wait_for_text(words);
        browser.screenshot(name);
    };
    world.api.act(&lab, "suspend").expect(200);
    shows(&mut browser, link, "is suspended", "suspended");
    world.host().docker(&["kill", text(&other["container_id"])]);
    world.api.wait_for(&other, "status", "error");
    shows(&mut browser, text(&other["url"]), "has failed", "failed");
    world.api.destroy(&lab).expect(200);
    shows(&mut browser, link, "has ended", "ended");
    shows(&mut browser, &format!("{GATEWAY_URL}/open/guess"), "does not open a lab", "unknown");
}

#[test]
fn ttyd_works_unchanged() {
    let world = World::new(&[("ttyd", "image: ttyd, port: 7681, health: { path: / }")]);
    let ttyd = run(&mut command("which", ["ttyd"])).expect("tests/run.sh installs ttyd");
    let start = r#"CMD ["/bin/ttyd", "--writable", "--check-origin", "/bin/sh"]"#;
    // Unless it is a static build, it loads its event loop as a plugin.
    let plugin = ttyd.replace("bin/ttyd", "lib/libwebsockets-evlib_uv.so");
    let files = [&*ttyd, &plugin].into_iter().filter(|file| std::path::Path::new(file).exists());
    let files = image::root_files(&Vec::from_iter(files)).unwrap();
    world.host().import("ttyd", &files, &[start, "ENV LD_LIBRARY_PATH=/bin"]);
    world.start_gateway(&[]);
    let lab = world.api.create("s", "ttyd");

    let mut browser = Browser::start(&world.platform.machine);
    browser.go(text(&lab["url"]));
    let screen = "[...Array(9).keys()].map(row => term.buffer.active.getLine(row).translateToString()).join()";
    browser.wait_for(screen, "# ");
    browser.type_line("echo answer-$((6 * 7))");
    browser.wait_for(screen, "answer-42");
    browser.screenshot("ttyd");
}
