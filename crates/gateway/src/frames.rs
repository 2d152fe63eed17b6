//! Follows the frames in one direction of a WebSocket, without holding or changing their payload.

use std::io::{self, Cursor};

use tungstenite::protocol::frame::{FrameHeader, coding::OpCode};

/// Two fixed bytes, eight of length and four of mask.
const MAX_HEADER_BYTES: usize = 14;

#[derive(Default)]
pub struct Frames {
    /// The start of a header whose end has not arrived.
    header: Vec<u8>,
    payload_left: u64,
    in_data: bool,
}

impl Frames {
    /// Takes the next bytes. True if any belong to a data frame, and not a ping, pong or close.
    pub fn advance(&mut self, mut bytes: &[u8]) -> io::Result<bool> {
        let mut data = false;
        while !bytes.is_empty() {
            let used = if self.payload_left > 0 {
                let used = self.payload_left.min(bytes.len() as u64);
                self.payload_left -= used;
                used as usize
            } else {
                let held = self.header.len();
                self.header.extend(bytes.iter().take(MAX_HEADER_BYTES - held));
                let mut cursor = Cursor::new(&self.header);
                let parsed = FrameHeader::parse(&mut cursor).map_err(io::Error::other)?;
                let Some((header, length)) = parsed else { break };
                (self.payload_left, self.in_data) =
                    (length, matches!(header.opcode, OpCode::Data(_)));
                let used = cursor.position() as usize - held;
                self.header.clear();
                used
            };
            data |= self.in_data;
            bytes = &bytes[used..];
        }
        Ok(data)
    }

    /// Whether a frame of our own may be put in here.
    pub fn at_boundary(&self) -> bool {
        self.payload_left == 0 && self.header.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use tungstenite::protocol::frame::{Frame, coding::Data};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn boundaries_and_data_are_found_however_the_bytes_are_split(
            sent in prop::collection::vec(
                (prop::option::of(prop::sample::select(&[0, 1, 126, 66_000][..])), any::<bool>()), 1..5),
            step in prop::sample::select(&[1, 3, 13, 5000, 1 << 20][..]),
        ) {
            let (mut bytes, mut ends) = (Vec::new(), Vec::new());
            for &(data, masked) in &sent {
                let mut frame = data.map_or(Frame::pong("x"), |length: usize| {
                    Frame::message(vec![0x89; length], OpCode::Data(Data::Binary), true)
                });
                frame.header_mut().mask = masked.then_some([0; 4]);
                frame.format(&mut bytes).unwrap();
                ends.push(bytes.len());
            }
            let (mut frames, mut at, mut data) = (Frames::default(), 0, false);
            for piece in bytes.chunks(step) {
                data |= frames.advance(piece).unwrap();
                at += piece.len();
                prop_assert_eq!(frames.at_boundary(), ends.contains(&at));
            }
            prop_assert_eq!(data, sent.iter().any(|(data, _)| data.is_some()));
        }

        #[test]
        fn no_bytes_cause_a_panic(bytes: Vec<u8>, step in 1..20usize) {
            let mut frames = Frames::default();
            let _ = bytes.chunks(step).try_for_each(|piece| frames.advance(piece).map(drop));
        }
    }
}
