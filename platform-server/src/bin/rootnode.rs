//! `rootnode` is a program of this package, so that one `cargo install` gives it with the server.

fn main() -> std::process::ExitCode {
    rootnode_cli::main()
}
