//! What a `read` key may not see: whatever opens a lab, and whatever may quote a lab's output or
//! name its files.

use serde::{Deserialize, Serialize, Serializer};

tokio::task_local! {
    static REVEALED: ();
}

/// Text that is serialized as null, except within [`revealing`]. So it stays hidden wherever it is
/// embedded, and in any code that forgets to ask who is looking.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Private(pub Option<String>);

/// Runs `work` for a caller who may see everything.
pub async fn revealing<T>(work: impl Future<Output = T>) -> T {
    REVEALED.scope((), work).await
}

/// [`revealing`] for code that does not wait.
pub fn revealed<T>(work: impl FnOnce() -> T) -> T {
    REVEALED.sync_scope((), work)
}

impl Private {
    fn shown(&self) -> Option<&str> {
        REVEALED.try_with(|()| self.0.as_deref()).ok().flatten()
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.shown().is_none()
    }
}

impl Serialize for Private {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.shown().serialize(serializer)
    }
}

impl From<Option<String>> for Private {
    fn from(text: Option<String>) -> Self {
        Self(text)
    }
}

impl From<String> for Private {
    fn from(text: String) -> Self {
        Self(Some(text))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn it_is_null_at_any_depth_unless_revealed() {
        let nested = [("any name", Private::from("secret".to_owned()))];
        assert_eq!(revealing(async { json!(nested) }).await, json!([["any name", "secret"]]));
        assert_eq!(json!(nested), json!([["any name", null]]));
    }
}
