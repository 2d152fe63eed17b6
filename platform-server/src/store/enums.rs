//! The domain's enums, as PostgreSQL's enum types.

use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef},
};

use crate::domain::{DesiredState, cohort::Action};

macro_rules! stored_as {
    ($name:literal, $rust:ident { $($variant:ident = $label:literal),* }) => {
        impl Type<Postgres> for $rust {
            fn type_info() -> PgTypeInfo {
                PgTypeInfo::with_name($name)
            }
        }

        impl PgHasArrayType for $rust {
            fn array_type_info() -> PgTypeInfo {
                PgTypeInfo::array_of($name)
            }
        }

        impl Encode<'_, Postgres> for $rust {
            fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                <&str as Encode<Postgres>>::encode(match self { $(Self::$variant => $label),* }, buffer)
            }
        }

        impl Decode<'_, Postgres> for $rust {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                match value.as_str()? {
                    $($label => Ok(Self::$variant),)*
                    other => Err(format!("{other} is no {}", $name).into()),
                }
            }
        }
    };
}

stored_as!("lab_goal", DesiredState { Running = "running", Stopped = "stopped", Absent = "absent" });
stored_as!("member_action", Action {
    Create = "create", Retry = "retry", Reset = "reset", CleanReset = "clean_reset",
    Destroy = "destroy", Discard = "discard", Remove = "remove"
});
