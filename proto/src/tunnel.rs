//! The sizes that both ends of a tunnel agree on.

/// The most data in one message.
pub const CHUNK_BYTES: usize = 64 * 1024;
/// A chunk with its framing. Either end refuses a larger message.
pub const MAX_MESSAGE_BYTES: usize = CHUNK_BYTES + 64;
/// What one end holds for a tunnel whose reader has stalled. It fills 1 Gbit/s at 2 ms.
pub const STREAM_WINDOW: u32 = 256 * 1024;
/// The most tunnels on one connection.
pub const MAX_TUNNELS: u32 = 4096;
/// Room for every tunnel to stall without holding up another.
pub const CONNECTION_WINDOW: u32 = (MAX_TUNNELS + 1) * STREAM_WINDOW;
