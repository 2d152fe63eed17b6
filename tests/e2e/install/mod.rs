//! A host's bundle, and the compose file. The packages and the guide are tested in `tests/vm`.

mod bundle;
mod compose;
