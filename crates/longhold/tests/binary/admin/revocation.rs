//! Revoking a user or a token.

use crate::support::api::{data_of, send};
use crate::support::gateway::Setup;

#[test]
fn revoking_a_user_ends_their_hold_and_survives_a_crash() {
    revoke_ann(r#"{"sub":"ann"}"#);
}

#[test]
fn revoking_a_token_ends_its_hold_and_survives_a_crash() {
    revoke_ann(r#"{"jti":"anns-laptop"}"#);
}

fn revoke_ann(revocation: &str) {
    let mut gateway = Setup::new().long_holds().start();
    let ann = gateway.api_with_token(&["--sub", "ann", "--jti", "anns-laptop"]);
    let bob = gateway.api_with_token(&["--sub", "bob", "--jti", "bobs-laptop"]);
    let (anns_poll, bobs_poll) = (gateway.park(&ann), gateway.park(&bob));
    send(bob.post("/v1/revocations", revocation)).assert_error(403, "forbidden");

    send(gateway.admin().post("/v1/revocations", revocation)).json(201);

    anns_poll.reply().assert_error(401, "token_revoked");
    gateway.api.publish("c", "1");
    assert_eq!(data_of(&bobs_poll.reply().page().events), ["1"]);

    gateway.kill_and_restart();

    let ann = ann.reconnected();
    ann.poll("").assert_error(401, "token_revoked");
    ann.try_publish("c", "2").assert_error(401, "token_revoked");
    assert_eq!(bob.reconnected().stored(), ["1"]);
    assert_eq!(gateway.api_with_token(&["--sub", "ann"]).stored(), ["1"], "signed in afresh");
}
