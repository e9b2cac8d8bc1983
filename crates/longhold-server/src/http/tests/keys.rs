//! Tokens signed with public keys or an older secret, for an issuer and an audience.

use jsonwebtoken::Algorithm::{self, ES256, ES384, EdDSA, HS256, PS256, RS256};
use longhold_protocol::Claims;
use serde_json::json;

use super::rig::{Answer, Rig, SECRET, START_S, reader_claims, sign, sign_with};
use crate::Gateway;
use crate::testing::Issuer;

async fn call_with(rig: &mut Rig, token: String) -> Answer {
    rig.token = token;
    rig.get("/v1/events?wait=0").await
}

#[tokio::test]
async fn each_kind_of_public_key_vouches_for_its_own_tokens_alone() {
    for algorithm in [RS256, PS256, ES256, ES384, EdDSA] {
        let [ours, theirs] = [Some("any"), None].map(|id| Issuer::new(algorithm, id));
        let pem = ours.pair.public_key_pem();
        let mut rig = Rig::new(&[("auth.public_key", &pem)]).await;
        for good in [ours.sign(&reader_claims()), sign(&reader_claims())] {
            assert_eq!(call_with(&mut rig, good).await.status, 200, "{algorithm:?}");
        }
        let other_kind = Issuer::new(if algorithm == EdDSA { ES256 } else { EdDSA }, None);
        for (bad, mentions) in [
            (theirs.sign(&reader_claims()), "signature"),
            (other_kind.sign(&reader_claims()), "algorithm"),
            // The public key is no secret.
            (sign_with(HS256, &pem, &reader_claims()), "signature"),
        ] {
            call_with(&mut rig, bad).await.assert_error(401, "unauthorized", mentions);
        }
    }
}

#[tokio::test]
async fn public_keys_can_be_given_however_people_keep_them() {
    let [first, second] = [EdDSA, ES256].map(|algorithm| Issuer::new(algorithm, None));
    let pem = first.pair.public_key_pem() + "\n# the new one\n" + &second.pair.public_key_pem();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&second.pair).unwrap().pem();
    for setting in [
        file.path().to_str().unwrap(),
        &pem.replace('\n', "\\n"),
        &pem.replace('\n', "\n    "),
        &certificate,
    ] {
        let mut rig = Rig::new(&[("auth.public_key", setting)]).await;
        assert_eq!(
            call_with(&mut rig, second.sign(&reader_claims())).await.status,
            200,
            "{setting}"
        );
    }
}

#[tokio::test]
async fn what_is_no_public_key_is_refused_at_start_and_not_shown() {
    let private = Issuer::new(ES256, None).pair.serialize_pem();
    let bare_body = private.lines().nth(1).unwrap();
    let too_large = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
    for (setting, mentions) in [
        (&*too_large.public_key_pem(), "P-384"),
        (&*private, "private key"),
        (bare_body, "cannot read"),
        ("-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----", "in PEM"),
    ] {
        let opened = Gateway::open(Rig::settings(&[("auth.public_key", setting)])).await;
        let message = opened.unwrap_err().to_string();
        assert!(message.contains(mentions) && !message.contains(bare_body), "{message}");
    }
}

#[tokio::test]
async fn during_a_rotation_both_secrets_work_and_the_new_one_signs() {
    let new = "n".repeat(32);
    let mut rig = Rig::new(&[("auth.secret", &new), ("auth.previous_secret", SECRET)]).await;
    for (secret, status) in [(&*new, 200), (SECRET, 200), (&"x".repeat(32), 401)] {
        let token = sign_with(Algorithm::HS256, secret, &reader_claims());
        assert_eq!(call_with(&mut rig, token).await.status, status);
    }
    let mut later = Rig::new(&[("auth.secret", &new)]).await;
    later.token = rig.gateway.signer().unwrap().sign(&Claims::new(START_S + 60));
    assert_eq!(later.get("/v1/cursor").await.status, 200);
}

#[tokio::test]
async fn issuer_and_audience_must_be_there_and_match() {
    let mut rig = Rig::new(&[("auth.issuer", "https://id"), ("auth.audience", "live, app")]).await;
    for (iss, aud, refusal) in [
        (json!("https://id"), json!("app"), None),
        (json!("https://id"), json!(["mail", "live"]), None),
        (json!("https://id/"), json!("app"), Some(r#"iss is "https://id/""#)),
        (json!(null), json!("app"), Some("iss is missing")),
        (json!("https://id"), json!(["mail"]), Some("auth.audience")),
        (json!("https://id"), json!(null), Some("aud is missing")),
    ] {
        let mut claims = reader_claims();
        (claims["iss"], claims["aud"]) = (iss, aud);
        let answer = call_with(&mut rig, sign(&claims)).await;
        match refusal {
            Some(mentions) => answer.assert_error(401, "unauthorized", mentions),
            None => assert_eq!(answer.status, 200),
        }
    }
    rig.token = rig.gateway.signer().unwrap().sign(&Claims::new(START_S + 60));
    assert_eq!(rig.get("/v1/cursor").await.status, 200);
}
