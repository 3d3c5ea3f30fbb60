//! What a consumer does with a message of a later format.

use std::sync::Arc;

use bytes::Bytes;
use citypro_broker::verification::SignatureVerifier;
use citypro_broker::{EmbeddedBroker, Publisher, Subscriber, Topic, results, signing};
use citypro_crypto::keys::SigningKey;
use citypro_model::RawJson;
use citypro_model::result::{RuleResult, RuleVersion};
use citypro_model::trust::{Keyring, Signer};
use citypro_telemetry::exposition;
use citypro_testing::{envelope, of_next_format};
use futures::StreamExt;

#[tokio::test]
async fn it_waits_at_a_later_format_only_from_a_signer_that_the_whole_topic_rests_on() {
    let [police, bank, worker] = [(); 3].map(|()| SigningKey::generate().unwrap());
    let edge = |name: &str| Signer { edge: Some(name.into()), agency: Some(name.into()), cut_offs: None };
    let rule = RuleVersion { id: "all".into(), version: 1 };
    let signers = [(&police, edge("police")), (&bank, edge("bank")), (&worker, Signer::default())];
    let keyring = Keyring {
        revision: 1,
        signers: signers.map(|(key, signer)| (key.public(), signer)).into(),
        feed_owners: [("calls".into(), "police".into())].into(),
        rule_hosts: [(rule.clone(), None)].into(),
    };
    let data = RawJson::parse("{}".into()).unwrap();
    let result = RuleResult {
        id: "1".into(),
        rule,
        time: 0,
        place: None,
        data,
        evidence: Vec::new(),
        unconfirmed_until: None,
        number: None,
    };
    let messages: [(Topic, &SigningKey, Bytes); 2] = [
        (Topic::Feed("calls".into()), &police, envelope("police", 0, &[(1, 10)], 0).encode().unwrap()),
        (Topic::Alerts, &worker, results::encode(&[result]).unwrap().remove(0)),
    ];

    for (topic, own, message) in messages {
        let folder = tempfile::tempdir().unwrap();
        let (broker, keyring) = (Arc::new(EmbeddedBroker::open(folder.path(), 1 << 20).unwrap()), keyring.clone());
        let (name, later) = (topic.to_string(), of_next_format(&message));
        let unverifiable = of_next_format(&signing::sign(own, &name, &message)).into();
        for signed in [
            signing::sign(&bank, &name, &later),
            unverifiable,
            signing::sign(own, &name, &message),
            signing::sign(own, &name, &later),
        ] {
            broker.publish(&topic, signed).await.unwrap();
        }
        broker.publish(&topic, signing::sign(own, &name, &message)).await.unwrap();

        let verifier =
            SignatureVerifier::new(broker, move |_| std::future::ready(Ok::<_, String>(Some(keyring.clone()))));
        let mut passed = verifier.subscribe(&topic, 0).await.unwrap();
        assert_eq!(passed.next().await.unwrap().unwrap().offset, 2);
        let error = passed.next().await.unwrap().unwrap_err().to_string();
        assert_eq!(error, format!("message 3 of {topic} was written by a newer CityPro; upgrade this one"));
        assert!(exposition(verifier.metrics("test")).contains("reason=\"newer_format\"} 2"));
    }
}
