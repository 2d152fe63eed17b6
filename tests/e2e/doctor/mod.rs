//! Both doctor commands. Each fault is made for real, and mended by pasting the fix that is printed.

mod canary;
mod firewall;
mod host;
mod platform;
mod terminal;
