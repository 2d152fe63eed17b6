//! Which server runs which host's loop. A lease only saves work: two loops for one host are safe.
//!
//! A lease is an advisory lock. It ends at once with its server's process, and after
//! `idle_session_timeout` with a server that went silent.

use sqlx::PgConnection;

use super::{
    handle::{Store, one},
    hosts::select_addresses,
};
use crate::{error::Result, hosts::Address};

pub struct Leases(PgConnection);

impl Store {
    pub async fn leases(&self) -> Result<Leases> {
        let mut connection = self.database.connect().await?;
        one(sqlx::query!("SET idle_session_timeout = '10s'").execute(&mut connection)).await?;
        Ok(Leases(connection))
    }
}

impl Leases {
    /// Says that the host's listing has been compared, for as long as this connection lasts. Until
    /// then, none of its warm labs is claimed or dropped.
    pub async fn compared(&mut self, host: &str) -> Result<()> {
        let lock = sqlx::query!("SELECT FROM pg_advisory_lock(compared_lock($1))", host);
        one(lock.execute(&mut self.0)).await.map(drop)
    }

    /// Keeps the leases of `held`, takes those that are free, and returns both. Call it well
    /// within every 10 s.
    pub async fn renew(&mut self, held: &[String]) -> Result<Vec<Address>> {
        let query = select_addresses!(
            "CASE WHEN removed_at IS NOT NULL THEN false WHEN lab_host_id = ANY($1) THEN true
                  ELSE pg_try_advisory_lock(hashtextextended('host ' || lab_host_id, 0)) END",
            held
        );
        one(query.fetch_all(&mut self.0)).await
    }
}
