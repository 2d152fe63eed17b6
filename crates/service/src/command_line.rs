//! Reads a program's command line, and writes its man pages and completions from the same source.

use std::{env, fs, io, path::Path, process};

use clap::Parser;
use clap_complete::Shell;

/// Parses the arguments. `PROGRAM --write-manuals DIR` fills `DIR` as `/usr/share` is laid out,
/// and exits.
pub fn command_line<P: Parser>() -> P {
    // Read apart from clap, which would still demand the program's subcommand and required flags.
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    if let [flag, dir] = &arguments[..]
        && flag == "--write-manuals"
    {
        if let Err(error) = write_manuals(P::command(), dir.as_ref()) {
            eprintln!("error: writing into {}: {error}", dir.display());
            process::exit(1);
        }
        process::exit(0);
    }
    P::parse()
}

fn write_manuals(mut command: clap::Command, share: &Path) -> io::Result<()> {
    let made = |dir| fs::create_dir_all(share.join(dir)).map(|()| share.join(dir));
    clap_mangen::generate_to(command.clone(), made("man/man1")?)?;
    let name = command.get_name().to_owned();
    for (shell, dir) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Fish, "fish/vendor_completions.d"),
        (Shell::Zsh, "zsh/vendor-completions"),
    ] {
        clap_complete::generate_to(shell, &mut command, &name, made(dir)?)?;
    }
    Ok(())
}
