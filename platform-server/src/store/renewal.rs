//! Requests for certificates, which wait for a server that has the CA's key.

use rootnode_certs::RenewalRequest;

use super::handle::{Store, one};
use crate::error::Result;

impl Store {
    /// `decide` returns a certificate in PEM, or why there is none.
    pub async fn answer_renewal_requests(
        &self,
        decide: impl Fn(&RenewalRequest) -> std::result::Result<String, String>,
    ) -> Result<()> {
        let open = sqlx::query!(
            "SELECT digest, certificate, request, proof FROM certificate_requests
             WHERE granted IS NULL AND refusal IS NULL ORDER BY asked_at DESC LIMIT 64"
        );
        for row in one(open.fetch_all(self.pool())).await? {
            let request = RenewalRequest {
                certificate: row.certificate,
                request: row.request,
                proof: row.proof,
            };
            let verdict = decide(&request);
            let update = sqlx::query!(
                "UPDATE certificate_requests SET granted = $2, refusal = $3
                 WHERE digest = $1 AND granted IS NULL",
                row.digest,
                verdict.as_ref().ok(),
                verdict.as_ref().err()
            );
            one(update.execute(self.pool())).await?;
        }
        Ok(())
    }
}
