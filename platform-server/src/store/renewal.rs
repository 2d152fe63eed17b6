//! Requests for certificates, on their way to a server that has the CA's key.

use rootnode_certs::RenewalRequest;

use super::{Result, Store, one};

/// A certificate in PEM, or why there is none.
type Verdict = std::result::Result<String, String>;

impl Store {
    /// Files a petition if it is new, and returns its verdict once there is one.
    pub async fn petition(&self, petition: &RenewalRequest) -> Result<Option<Verdict>> {
        let query = sqlx::query_as("SELECT * FROM gateway_renew($1, $2, $3)");
        let query = query.bind(&petition.certificate).bind(&petition.request).bind(&petition.proof);
        let row: Option<(Option<String>, Option<String>)> =
            one(query.fetch_optional(&self.pool)).await?;
        Ok(row.map(|(granted, refusal)| granted.ok_or(refusal.unwrap_or_default())))
    }

    pub async fn may_petition(&self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT has_function_privilege('gateway_renew(bytea, bytea, bytea)', 'EXECUTE')",
        );
        one(query.fetch_one(&self.pool)).await
    }

    pub async fn decide_petitions(
        &self,
        decide: impl Fn(&RenewalRequest) -> Verdict,
    ) -> Result<()> {
        let open = sqlx::query_as(
            "SELECT digest, certificate, request, proof FROM certificate_requests
             WHERE granted IS NULL AND refusal IS NULL ORDER BY asked_at DESC LIMIT 64",
        );
        type Bytes = Vec<u8>;
        let open: Vec<(Bytes, Bytes, Bytes, Bytes)> = one(open.fetch_all(&self.pool)).await?;
        for (digest, certificate, request, proof) in open {
            let verdict = decide(&RenewalRequest { certificate, request, proof });
            let update = sqlx::query(
                "UPDATE certificate_requests SET granted = $2, refusal = $3
                 WHERE digest = $1 AND granted IS NULL",
            );
            let update = update.bind(digest).bind(verdict.as_ref().ok());
            one(update.bind(verdict.as_ref().err()).execute(&self.pool)).await?;
        }
        Ok(())
    }
}
