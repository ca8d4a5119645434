//! Mutual TLS: who is let in, what each side is told, and changing it all while the group runs.

use std::{
    fs,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use ordercast::{EndpointConfig, Event, Keyring, Remote, RemoteErrorKind, Tls};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    library::{alone, soon},
    support::{Authority, Group, Signal, expect, free_address, wait_until},
};

const OWN_FILES: &str =
    "--tls-ca {dir}/{name}.ca --tls-cert {dir}/{name}.crt --tls-key {dir}/{name}.key";

fn certified(names: &str, flags: &str) -> (Group, Authority) {
    let (group, authority) =
        (Group::new(names, &format!("{OWN_FILES} {flags}")), Authority::new("ours"));
    for name in group.addresses.keys() {
        authority.certify(name).save(&group.path(name), &authority.root);
    }
    (group, authority)
}

#[test]
fn a_bad_certificate_is_refused_and_both_sides_say_what_is_wrong_whichever_dials() {
    let (group, ours) = certified("ab", "");
    let [mut a, mut b] = group.form();
    for (name, certificate, flaw) in [
        ("x", ours.certify_until("x", 2001), "certificate has expired"),
        ("y", Authority::new("theirs").certify("y"), "certificate is foreign"),
        ("z", ours.certify("w"), "is misnamed: `z` is not among its DNS names (w)"),
        ("v.example", ours.certify("*.example"), "is misnamed: `v.example`"),
    ] {
        let flags = certificate.save(&group.path("bad"), &ours.root);
        let mut dialler = group.outsider(name, &format!("{flags} --join {}", a.address));
        let acceptor = group.outsider(name, &flags);
        let good = ours.certify("c").save(&group.path("c"), &ours.root);
        let good = group.outsider("c", &format!("{good} --join {}", acceptor.address));
        for side in [&a, &dialler, &acceptor, &good] {
            let says_it = |line: &str| line.contains("cannot link with") && line.contains(flaw);
            wait_until(format!("{} to say: {flaw}", side.name), || {
                side.errors().lines().any(says_it)
            });
        }
        assert!(dialler.events("view").is_empty());
    }
    let plain = group.outsider("p", &format!("--join {}", a.address));
    plain.await_complaint("it speaks TLS, and this side has no certificate");
    a.await_complaint("it has no certificate, and this side requires TLS");
    b.tell("still here\n");
    a.await_deliveries(1);
    assert_eq!(a.events("view").len(), 1);
}

#[test]
fn any_certificate_may_ask_for_a_status_and_only_an_operators_may_remove() {
    let flags = "--order consensus --data-dir {dir}/{name} --operator Admin.example";
    let (group, ours) = certified("abc", flags);
    let [mut a, _b, mut c] = group.form();
    c.kill();
    let flags = |name: &str| ours.certify(name).save(&group.path("caller"), &ours.root);
    expect(&format!("status {} {}", a.address, flags("viewer")), 0, "a, b, c");
    expect(&format!("status {}", a.address), 1, "this side has no certificate");
    for command in ["remove c --via", "retire"] {
        expect(&format!("{command} {} {}", a.address, flags("viewer")), 1, "operator");
    }
    let backup = format!("backup {} --via {}", group.path("backup").display(), a.address);
    expect(&format!("{backup} {}", flags("viewer")), 1, "operator");
    expect(&format!("{backup} {}", flags("admin.example")), 0, "wrote");
    assert_eq!(a.events("view").len(), 1);
    expect(&format!("remove c --via {} {}", a.address, flags("admin.example")), 0, "removed c");
    expect("node --name a --listen 127.0.0.1:0 --operator admin", 2, "--tls-ca");
}

#[test]
fn openssl_makes_certificates_that_work_and_completes_a_handshake_with_a_member() {
    let group = Group::new("a", OWN_FILES);
    let openssl = |words: &str| {
        let mut command = Command::new("openssl");
        command.args(words.split_whitespace()).current_dir(group.path("")).stdin(Stdio::null());
        let output = command.output().expect("this test needs the `openssl` command");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out a.ca");
    openssl("genrsa -traditional -out a.key 2048");
    openssl("ecparam -genkey -name prime256v1 -out b.key");
    for name in ["a", "b"] {
        openssl(&format!(
            "req -x509 -CA a.ca -CAkey ca.key -key {name}.key -subj /CN={name} -out {name}.crt \
             -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
        ));
    }
    fs::copy(group.path("a.ca"), group.path("b.ca")).unwrap();
    let [a] = group.form();
    let said = openssl(&format!(
        "s_client -connect {} -CAfile a.ca -cert b.crt -key b.key -verify_hostname a \
         -verify_return_error",
        a.address
    ));
    assert!(said.contains("TLSv1.3") && said.contains("Verification: OK"), "{said}");
    group.join("b", &a).await_view("ab");
}

#[test]
fn sighup_moves_a_group_to_a_new_authority_under_load_without_a_change_of_view() {
    let ((group, old), new) = (certified("abc", ""), Authority::new("new"));
    let mut members = group.form::<3>();
    members[1].stream(200);
    fs::write(group.path("a.crt"), "half written").unwrap();
    members[0].signal(Signal::HUP);
    members[0].await_complaint("keeping the old certificates");
    let both = old.root.clone() + &new.root;
    for (step, (signer, roots)) in
        [(&old, &both), (&new, &both), (&new, &new.root)].iter().enumerate()
    {
        for member in &members {
            signer.certify(&member.name).save(&group.path(&member.name), roots);
            member.signal(Signal::HUP);
            wait_until("the reload", || {
                member.errors().matches("reloaded the cert").count() > step
            });
        }
    }
    let stale = old.certify("x").save(&group.path("x"), &both);
    expect(&format!("status {} {stale}", members[0].address), 1, "is foreign");
    members[0].tell("under the new authority\n");
    for member in &mut members {
        member.await_deliveries(20_001);
        assert_eq!(member.events("view").len(), 1);
    }
    Group::check("--complete", &members);
}

#[test]
fn a_renewal_with_a_certificate_that_peers_will_refuse_is_logged_at_once() {
    let (group, authority) = certified("a", "");
    let [a] = group.form();
    assert!(!a.errors().contains("own certificate"));
    authority.certify("x").save(&group.path("a"), &authority.root);
    a.signal(Signal::HUP);
    a.await_complaint("own certificate");
}

#[test]
fn a_member_whose_authority_is_dropped_loses_its_links() {
    let (group, ours) = certified("abc", "");
    let theirs = Authority::new("theirs");
    let both = ours.root.clone() + &theirs.root;
    for (name, signer) in [("a", &ours), ("b", &ours), ("c", &theirs)] {
        signer.certify(name).save(&group.path(name), &both);
    }
    let [mut a, b, _c] = group.form();
    for member in [&a, &b] {
        fs::write(group.path(&member.name).with_extension("ca"), &ours.root).unwrap();
        member.signal(Signal::HUP);
    }
    a.await_view("ab");
    a.await_complaint("certificate is foreign");
}

#[tokio::test]
async fn a_running_group_moves_from_the_key_to_tls_and_to_a_new_authority_in_one_view() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let keys = Keyring::parse(&"a".repeat(64)).unwrap();
    let list = ["a", "b", "c"].map(|name| (name, free_address()));
    let (mut endpoints, mut tasks) = (Vec::new(), JoinSet::new());
    let (is_done, (count, mut counted)) =
        (Arc::new(AtomicBool::new(false)), watch::channel([0; 3]));
    for (index, (name, address)) in list.into_iter().enumerate() {
        let endpoint = EndpointConfig::new(name, address).keys(keys.clone()).bind().await.unwrap();
        let config = list.iter().fold(endpoint.group("g"), |it, (name, at)| it.peer(name, at));
        let (sender, mut events) = config.start::<u64>().await.unwrap();
        let (is_done, count) = (is_done.clone(), count.clone());
        tasks.spawn(async move {
            assert!(matches!(events.recv().await, Ok(Some(Event::View(_)))));
            let mut sent = 0;
            while !is_done.load(Relaxed) {
                sent += 1;
                sender.send(&sent).await.unwrap();
                loop {
                    let Ok(Some(Event::Deliver(message))) = events.recv().await else {
                        panic!("the group was disturbed");
                    };
                    assert_eq!(message.payload, message.seq);
                    if message.own {
                        break count.send_modify(|count| count[index] += 1);
                    }
                }
            }
            events
        });
        endpoints.push(endpoint);
    }
    let both = old.root.clone() + &new.root;
    let steps = [(true, &old, &old.root), (false, &old, &old.root), (false, &old, &both)];
    for (keeps_key, signer, roots) in
        steps.into_iter().chain([(false, &new, &both), (false, &new, &new.root)])
    {
        for endpoint in &endpoints {
            let before = *counted.borrow();
            let all_go_on = |now: &[u64; 3]| (0..3).all(|it| now[it] > before[it] + 20);
            tokio::select! {
                went_on = soon(counted.wait_for(all_go_on)) => drop(went_on.unwrap()),
                ended = tasks.join_next() => panic!("{ended:?}"),
            }
            let tls = signer.certify(endpoint.name().as_str()).trusting(roots);
            endpoint.set_credentials(keeps_key.then(|| keys.clone()), Some(tls)).await.unwrap();
        }
    }
    let remote = |keys| Remote::new(list[0].1.into(), keys);
    let refusal = remote(Some(keys)).status().await.unwrap_err();
    assert_eq!(refusal.kind(), RemoteErrorKind::Certificate, "{refusal}");
    is_done.store(true, Relaxed);
    let _running = soon(tasks.join_all()).await;
    let status = remote(None).tls(new.certify("x").trusting(&new.root)).status().await.unwrap();
    assert_eq!(status.view.unwrap().id, 1);
}

#[tokio::test]
async fn the_errors_of_a_remote_member_can_be_told_apart_by_kind() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let key = |digit: &str| Keyring::parse(&digit.repeat(64)).unwrap();
    let tls = |signer: &Authority, roots: &str| signer.certify("a").trusting(roots);
    let (plain, _events) = alone::<u8>(|it| it).await;
    let (keyed, _events) = alone::<u8>(|it| it.keys(key("a"))).await;
    let (secure, _events) = alone::<u8>(|it| it.tls(tls(&ours, &ours.root)).operator("o")).await;
    let at = |member: &ordercast::Sender<u8>, keys| Remote::new(member.local_addr().into(), keys);
    use RemoteErrorKind::*;
    for (remote, kind) in [
        (Remote::new(free_address().into(), None), Connection),
        (at(&plain, Some(key("a"))), Key),
        (at(&keyed, None), Key),
        (at(&keyed, Some(key("b"))), Key),
        (at(&keyed, None).tls(tls(&ours, &ours.root)), Certificate),
        (at(&secure, None), Certificate),
        (at(&secure, None).tls(tls(&theirs, &ours.root)), Certificate),
        (at(&secure, None).tls(tls(&ours, &theirs.root)), Certificate),
        (at(&secure, None).tls(tls(&ours, &ours.root)), Forbidden),
        (at(&plain, None).group("other".parse().unwrap()), NoSuchGroup),
        (at(&keyed, Some(key("a"))).tls(tls(&ours, &ours.root)), NoSuchMember),
    ] {
        let error = remote.remove(&"nobody".parse().unwrap()).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[test]
fn files_as_people_save_them_work_and_wrong_ones_are_named() {
    let authority = Authority::new("ours");
    let (root, own, other) = (&authority.root, authority.certify("a"), authority.certify("b"));
    let parse = |ca: &str, cert: &str, key: &str| {
        Tls::parse(ca.as_bytes(), cert.as_bytes(), key.as_bytes())
    };
    let saved = |text: &str| format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    let bundle = format!("Bag Attributes\n{}\n{}", own.1, own.0);
    assert_eq!(parse(&saved(root), &saved(&own.0), &saved(&own.1)).unwrap().names(), ["a"]);
    assert_eq!(parse(root, &bundle, &bundle).unwrap().names(), ["a"]);
    for (outcome, fault) in [
        (parse("", &own.0, &own.1), "(--tls-ca) holds no certificate"),
        (parse(root, &own.1, &own.0), "(--tls-cert) holds no certificate"),
        (parse(root, &own.0[..200], &own.1), "(--tls-cert) is not valid PEM"),
        (parse(root, &own.0, &own.0), "(--tls-key) holds no unencrypted private key"),
        (parse(root, &own.0, &other.1), "(--tls-key) holds another key"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }
}
