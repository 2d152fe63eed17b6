//! Hears from the kernel of every change to our table, so that the table is never polled or listed.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use anyhow::Context;
use netlink_packet_core::{NetlinkBuffer, NlasIterator};
use nix::{
    errno::Errno,
    sys::socket::{
        self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, sockopt,
    },
};
use tokio::io::unix::AsyncFd;

use super::ruleset::TABLE;

/// The mask of the multicast group `NFNLGRP_NFTABLES`.
const GROUP: u32 = 1 << 6;
/// `NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWGEN`, which ends each batch's messages.
const END_OF_BATCH: u16 = 10 << 8 | 15;
const NFPROTO_INET: u8 = 1;
/// Every other message names its object's table in attribute 1.
const TABLE_ATTRIBUTE: u16 = 1;
/// Holds the messages of a rewrite of the largest table. Only what is unread takes memory.
const BACKLOG_BYTES: usize = 64 << 20;

pub struct Monitor {
    socket: AsyncFd<OwnedFd>,
    count: Count,
}

impl Monitor {
    pub fn open() -> anyhow::Result<Self> {
        let open = || -> io::Result<_> {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let protocol = SockProtocol::NetlinkNetFilter;
            let socket = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
            socket::setsockopt(&socket, sockopt::RcvBufForce, &BACKLOG_BYTES)?;
            socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, GROUP))?;
            #[expect(deprecated, reason = "sound with an OwnedFd, and its successor is unsafe")]
            AsyncFd::new(socket)
        };
        let socket = open().context("nftables needs root, and a kernel that has it")?;
        Ok(Self { socket, count: Count::default() })
    }

    /// Returns when there may be something for [`Self::batches`] to count.
    pub async fn stirred(&self) {
        if let Ok(mut ready) = self.socket.readable().await {
            ready.clear_ready();
        }
    }

    /// How many batches changed our table since the last call, or `None` if messages were lost.
    /// The kernel sends them before it answers `nft`, so a load that has ended is counted.
    pub fn batches(&mut self) -> anyhow::Result<Option<usize>> {
        // The kernel packs messages into datagrams of 8 KiB at most.
        let (mut datagram, mut lost) = ([0; 16 << 10], false);
        loop {
            match socket::recv(self.socket.as_raw_fd(), &mut datagram, MsgFlags::empty()) {
                Ok(length) => self.count.read(&datagram[..length]),
                Err(Errno::ENOBUFS) => lost = true,
                Err(Errno::EAGAIN) => break,
                Err(error) => return Err(error).context("hearing of changes to nftables"),
            }
        }
        Ok(Some(std::mem::take(&mut self.count.batches)).filter(|_| !lost))
    }
}

#[derive(Default)]
struct Count {
    batches: usize,
    /// The batch whose end has not come yet has changed our table.
    touched: bool,
}

impl Count {
    fn read(&mut self, mut datagram: &[u8]) {
        while let Ok(message) = NetlinkBuffer::new(datagram) {
            if message.message_type() == END_OF_BATCH {
                self.batches += usize::from(std::mem::take(&mut self.touched));
            } else {
                self.touched |= names_our_table(message.payload());
            }
            let padded = (message.length() as usize).next_multiple_of(4);
            datagram = datagram.get(padded..).unwrap_or_default();
        }
    }
}

/// The attributes follow an `nfgenmsg`, which is four bytes and begins with the table's family.
fn names_our_table(payload: &[u8]) -> bool {
    let [NFPROTO_INET, _, _, _, attributes @ ..] = payload else { return false };
    NlasIterator::new(attributes).into_iter().flatten().any(|attribute| {
        attribute.kind() == TABLE_ATTRIBUTE
            && attribute.value().strip_suffix(&[0]) == Some(TABLE.as_bytes())
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// An `nlmsghdr`, and an `nfgenmsg`.
    const HEADERS: usize = 16 + 4;

    fn message(kind: u16, family: u8, name: &str) -> Vec<u8> {
        let mut attribute = (name.len() as u16 + 5).to_ne_bytes().to_vec();
        attribute.extend(TABLE_ATTRIBUTE.to_ne_bytes().into_iter().chain(name.bytes()));
        attribute.resize((attribute.len() + 1).next_multiple_of(4), 0);
        let length = (HEADERS + attribute.len()) as u32;
        let rest = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, family, 0, 0, 0];
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &rest, &attribute].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn only_batches_that_name_our_table_count_however_they_are_packed(
            batches in prop::collection::vec(
                prop::collection::vec((1..3u8, "rootnode2?|filter"), 0..4),
                0..6,
            ),
            per_datagram in 1..5usize,
        ) {
            let mut messages = Vec::new();
            for batch in &batches {
                messages.extend(batch.iter().map(|(family, name)| message(10 << 8, *family, name)));
                messages.push(message(END_OF_BATCH, 0, ""));
            }
            let mut count = Count::default();
            messages.chunks(per_datagram).for_each(|datagram| count.read(&datagram.concat()));
            let ours = batches.iter().filter(|batch| batch.contains(&(1, TABLE.into())));
            prop_assert_eq!(count.batches, ours.count());
        }
    }
}
