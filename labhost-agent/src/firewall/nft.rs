//! Writes and reads our table.

use super::{
    batch::Batch,
    ruleset::{EXPIRY, TABLE},
};
use crate::program::NFT;

pub async fn load(batch: &Batch) -> anyhow::Result<()> {
    NFT.run(&["--json", "--file", "-"], &serde_json::to_vec(batch)?).await.map(drop)
}

pub async fn load_expiry() -> anyhow::Result<()> {
    NFT.run(&["--file", "-"], EXPIRY.as_bytes()).await.map(drop)
}

/// Our table as nft prints it. The JSON form leaves out the flag that makes a table dormant.
#[derive(Default)]
pub struct Listing(String);

impl Listing {
    /// Empty when the table does not exist.
    pub async fn read() -> anyhow::Result<Self> {
        match NFT.run(&["list", "table", "inet", TABLE], &[]).await {
            Err(error) if error.to_string().contains("No such file") => Ok(Self::default()),
            other => other.map(Self),
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn chains(&self) -> Vec<String> {
        let names = self.0.lines().filter_map(|line| line.trim().strip_prefix("chain "));
        names.filter_map(|rest| rest.strip_suffix(" {")).map(Into::into).collect()
    }
}
