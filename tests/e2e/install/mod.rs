//! From bare machines to a running lab: the packages, a host's bundle and the install guide.

mod bundle;
mod compose;
mod guide;
