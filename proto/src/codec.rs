//! Decodes as prost does, but counts a message's entries first.
//!
//! An empty entry of a list is two bytes on the wire and hundreds in memory, so a limit on a
//! message's size alone lets 4 MiB become half a gigabyte.

use prost::{
    Message,
    bytes::Buf,
    encoding::{DecodeContext, decode_key, skip_field},
};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder},
};
use tonic_prost::{ProstCodec, ProstDecoder, ProstEncoder};

/// Twice a listing of a full /16 of labs together with full queues of notices and refusals.
const MAX_ENTRIES: usize = 25_000;

pub struct Counting<T>(T);

pub type CountingCodec<T, U> = Counting<ProstCodec<T, U>>;

impl<T, U> Default for CountingCodec<T, U> {
    fn default() -> Self {
        Self(ProstCodec::default())
    }
}

impl<T: Message + 'static, U: Message + Default + 'static> Codec for CountingCodec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = Counting<ProstDecoder<U>>;

    fn encoder(&mut self) -> Self::Encoder {
        self.0.encoder()
    }

    fn decoder(&mut self) -> Self::Decoder {
        Counting(self.0.decoder())
    }
}

impl<U: Message + Default> Decoder for Counting<ProstDecoder<U>> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<U>, Status> {
        // tonic holds a message in one piece. What is malformed is left for prost to name.
        let mut rest = buffer.chunk();
        let mut entries = std::iter::from_fn(|| {
            let (tag, kind) = rest.has_remaining().then(|| decode_key(&mut rest))?.ok()?;
            skip_field(kind, tag, &mut rest, DecodeContext::default()).ok()
        });
        if entries.nth(MAX_ENTRIES).is_some() {
            return Err(Status::out_of_range(format!("a message has over {MAX_ENTRIES} entries")));
        }
        self.0.decode(buffer)
    }
}
