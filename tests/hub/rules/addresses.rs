//! Nothing here opens a socket.

use std::time::Instant;

use observer_hub::net::{Connectivity, Heard, is_public};

#[test]
fn only_public_addresses_pass_the_guard() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.1.1 172.31.255.255 192.168.1.1 192.0.0.8 198.18.0.1 224.0.0.1 255.255.255.255
                   :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:a00:1:: fc00::1 fe80::1 fec0::1 ff02::1";
    let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2606:4700::1 2001:200::1";
    for (addresses, expected) in [(private, false), (public, true)] {
        addresses
            .split_whitespace()
            .for_each(|address| assert_eq!(is_public(address.parse().unwrap()), expected, "{address}"));
    }
}

#[test]
fn silence_is_a_sites_fault_only_when_this_machine_seems_to_be_online() {
    let visit = |connectivity: &Connectivity, site, heard| connectivity.believes(site, Instant::now(), heard);
    let alone = Connectivity::default();
    assert_eq!([(); 3].map(|()| visit(&alone, "a", Heard::Silence)), [false, true, true]);
    assert_eq!([(); 3].map(|()| visit(&alone, "b", Heard::NoResolver)), [false; 3]);

    let offline = Connectivity::default();
    assert!(["a", "b", "c", "a", "b", "c"].iter().all(|site| !visit(&offline, site, Heard::Silence)));
    // Once one answers, an earlier silence may have been the outage; only a further one is the site's.
    assert!(visit(&offline, "a", Heard::Answer) && visit(&offline, "b", Heard::Silence));
}
