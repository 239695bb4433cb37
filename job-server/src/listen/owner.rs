//! Asks Linux which user owns the far end of a TCP connection within this machine.

use std::net::{IpAddr, SocketAddr};

use procfs::net::{self as tables, TcpNetEntry, TcpState};
use rustix::net::netlink::{SOCK_DIAG, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_ESTABLISHED: u8 = 1;
const INET_DIAG_NOCOOKIE: [u8; 8] = [0xff; 8];
const REQUEST_BYTES: u32 = 72;
/// Places in the answer, which is an `nlmsghdr` and an `inet_diag_msg`.
const KIND_AT: usize = 4;
const STATE_AT: usize = 17;
const USER_AT: usize = 80;

/// Only an established socket counts, because one that its owner has closed shows as root's.
pub fn user(peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    look_up(peer, local).or_else(|| search_tables(peer, local))
}

/// Not every kernel or sandbox offers this.
fn look_up(peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(SOCK_DIAG))
            .ok()?;
    let kernel = SocketAddrNetlink::new(0, 0);
    // No other process can send to a socket that is connected to the kernel.
    net::connect(&socket, &kernel).ok()?;
    net::send(&socket, &request(peer, local), SendFlags::empty()).ok()?;
    let mut buffer = [0; 512];
    let (length, _) = net::recv(&socket, &mut buffer, RecvFlags::DONTWAIT).ok()?;
    let answer = &buffer[..length];
    let user = u32::from_ne_bytes(*answer.get(USER_AT..)?.first_chunk()?);
    let is_found = answer[KIND_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    (is_found && answer[STATE_AT] == TCP_ESTABLISHED).then_some(user)
}

/// An `nlmsghdr` and an `inet_diag_req_v2`, as in sock_diag(7).
fn request(peer: SocketAddr, local: SocketAddr) -> Vec<u8> {
    let family = if peer.ip().to_canonical().is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let padded = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(address) => address.octets().into(),
    };
    let (sequence_and_sender, no_extensions, any_interface) = ([0; 8], [0; 2], [0; 4]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, IPPROTO_TCP],
        &no_extensions,
        &(1_u32 << TCP_ESTABLISHED).to_ne_bytes(),
        &peer.port().to_be_bytes(),
        &local.port().to_be_bytes(),
        &padded(peer),
        &padded(local),
        &any_interface,
        &INET_DIAG_NOCOOKIE,
    ]
    .concat()
}

/// Reading a table takes milliseconds, however few sockets it has.
fn search_tables(peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    let same =
        |a: SocketAddr, b: SocketAddr| a.port() == b.port() && a.ip().to_canonical() == b.ip().to_canonical();
    let mut sockets = connected_sockets();
    Some(sockets.find(|socket| same(socket.local_address, peer) && same(socket.remote_address, local))?.uid)
}

/// Each comes up to three times: a table is read in pieces, and can miss one when others close meanwhile.
pub fn connected_sockets() -> impl Iterator<Item = TcpNetEntry> {
    let reads = [tables::tcp6, tables::tcp].into_iter().cycle().take(6);
    reads.flat_map(|read| read().unwrap_or_default()).filter(|socket| socket.state == TcpState::Established)
}

#[test]
fn both_ways_find_the_owner_of_an_open_connection_and_of_nothing_else() {
    use std::net::{TcpListener, TcpStream};

    let me = Some(rustix::process::geteuid().as_raw());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let local = listener.local_addr().unwrap();
    for find in [look_up, search_tables] {
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        assert_eq!(find(peer, local), me);
        client.shutdown(std::net::Shutdown::Both).unwrap();
        assert_eq!(find(peer, local), None);
        // With no connection, the kernel answers with a listener on that address.
        assert_eq!(find(local, local), None);
    }
}
