//! The enums as PostgreSQL values, under the names that they have in JSON.

use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo, PgValueRef},
};

use crate::{ErrorCode, EventType, LabHealth, MemberState, Role, Status};

macro_rules! stored_as {
    ($sql:expr => $($name:ty),+) => {$(
        impl Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                $sql
            }
        }

        impl Encode<'_, Postgres> for $name {
            fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                Encode::<Postgres>::encode(self.to_string(), buffer)
            }
        }

        impl Decode<'_, Postgres> for $name {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                Ok(value.as_str()?.parse()?)
            }
        }
    )+};
}

stored_as!(PgTypeInfo::with_name("environment_status") => Status);
stored_as!(PgTypeInfo::with_name("key_role") => Role);
stored_as!(<str as Type<Postgres>>::type_info() => ErrorCode, EventType, LabHealth, MemberState);
