//! What every command that talks to the server works with.

use crate::{client::Client, screen::Screen};

pub struct Context {
    pub client: Client,
    pub screen: Screen,
    /// Go ahead without asking.
    pub yes: bool,
}
