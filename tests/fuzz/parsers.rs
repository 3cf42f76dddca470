//! Every parser written here. The first byte picks one; none may panic, and what is read must read the same again.

#![no_main]

use observer_hub::{
    base::{body::Body, canonical::Canonical, crypto::SecretKey, delta, timestamp::Timestamp},
    rules::{
        dedi::{self, File, Listed, Manifest},
        evidence,
        fields::{PageCache, PageFacts, VERSIONS, derive, visible_lines},
        protocol::{Envelope, Leaf, Mask, Message, Profile, TargetList, TargetUrl, check::Verdict},
        robots::RobotsFile,
        tlog::{self, LogKey, Receipt, Tile},
    },
};

fn messages(data: &[u8]) {
    if let Ok(message) = Message::parse(&data.to_vec().into()) {
        Verdict::of_fixture(message, Timestamp(0));
    }
    let Ok(json) = Canonical::parse(data) else { return };
    assert_eq!(Canonical::parse(json.text().as_bytes()).unwrap(), json);
    if let Ok(envelope) = Envelope::parse(&json) {
        envelope.profile_used();
        let target = "https://site.example".parse().unwrap();
        Canonical::of(&derive(&target, &envelope.fetched(|_| None), &Default::default(), VERSIONS));
    }
    let _ = (Leaf::parse(data), Profile::parse(data));
}

fn lists(data: &[u8]) {
    for url in TargetList::parse(data).targets {
        assert_eq!(url.as_str().parse::<TargetUrl>(), Ok(url));
    }
    Listed::all_in(data);
    RobotsFile::parse(data).rulings(&"https://site.example/a?b".parse().unwrap()).prohibition("gptbot");
}

fn pages(data: &[u8]) {
    assert_eq!(*PageCache::default().facts(&Body::new(data.to_vec()), "", 403), PageFacts::of(data, "", 403));
    PageFacts::of(data, &String::from_utf8_lossy(&data[..data.len().min(40)]), 200);
    visible_lines(data, "text/html").iter().flatten().for_each(|line| drop(Mask::default().text(line)));
}

fn log_formats(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let _ = (tlog::unbundle(data), text.parse::<LogKey>(), text.parse::<Receipt>().map(|receipt| receipt.check_path()));
    assert!(text.parse::<Tile>().ok().is_none_or(|tile| tile.to_string() == text));
    if let Ok(time) = text.parse::<Timestamp>() {
        assert_eq!(time.to_string().parse(), Ok(time));
    }
    let (base, body) = data.split_at(data.len() / 2);
    let delta = delta::encode(body, base, usize::MAX).unwrap();
    assert_eq!(delta::decode(&delta, base, usize::MAX).unwrap(), body);
    delta::decode(body, base, 1 << 20);
}

/// Signed afresh, so that the checks behind the signature are reached.
fn documents(data: &[u8]) {
    let _ = evidence::verify(data, None, &Default::default());
    let Some(json) = Canonical::parse(data).ok().and_then(|json| json.without(&["sha256", "signature", "proof"]).ok())
    else {
        return;
    };
    let (key, Ok(Listed::Source(source))) = (SecretKey::from_seed([1; 32]), "hub.example".parse()) else { return };
    let _ = evidence::verify(&evidence::sign(&json, &key), None, &Default::default());
    let signed = dedi::sign(json.to_value(), &key.public().kid(), &key);
    for item in Manifest::verify(&signed, &source)
        .iter()
        .flat_map(|manifest| manifest.files.iter().map(move |item| (manifest, item)))
    {
        if let (manifest, dedi::Item::Inline(file)) = item {
            let signed = dedi::sign(file.without(&["proof"]).unwrap().to_value(), &key.public().kid(), &key);
            let _ = File::verify(&signed, None, manifest, &source).map(|file| file.into_changes(None, &source));
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some((pick, data)) = data.split_first() {
        [messages, lists, pages, log_formats, documents][usize::from(*pick) % 5](data);
    }
});
