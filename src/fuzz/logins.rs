//! SASL messages at both ends. No input proves a password that it does not hold.

use std::sync::LazyLock;

use security::sasl::*;

use super::Scratch;
use super::node::NOW_MS;

const PASSWORD: &str = "hunter2";

/// The base point of P-256, as a public key.
const KEYS: &str = r#"{"keys": [{"kty": "EC", "kid": "1", "crv": "P-256",
    "x": "axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY", "y": "T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"}]}"#;

static SERVER: LazyLock<ServerConfig> = LazyLock::new(|| {
    let home = Scratch::new();
    let url = format!("file://{}", home.file(KEYS.as_bytes()).display());
    let pairs = [
        ("sasl.oauthbearer.jwks.endpoint.url", &*url),
        ("sasl.oauthbearer.expected.issuer", "i"),
        ("sasl.oauthbearer.expected.audience", "a"),
    ];
    let offer =
        |it| Offer::read(&options(it, &format!("user_a={PASSWORD}"), &pairs)).expect("valid");
    let config = ServerConfig { offers: Mechanism::ALL.map(offer).into() };
    config.start().expect("the keys are read");
    config
});

static USERS: LazyLock<Users> = LazyLock::new(|| {
    let user = |bits| format!("SCRAM-SHA-{bits}=[name=a,password={PASSWORD}]");
    Users(ScramUser::parse_list(&[256, 512].map(user).join(";")).expect("valid"))
});

struct Users(Vec<ScramUser>);

impl Directory for Users {
    fn credential(&self, name: &str, scram: Scram) -> Option<&ScramCredential> {
        self.0.iter().find(|it| it.name == name && it.scram == scram).map(|it| &it.credential)
    }

    fn model(&self, scram: Scram) -> (Option<&ScramCredential>, &[u8]) {
        (self.credential("a", scram), b"cluster")
    }
}

fn options(mechanism: Mechanism, login: &str, pairs: &[(&str, &str)]) -> Options {
    let login = format!("{} required {login};", mechanism.login_module());
    let pairs = [pairs, &[("sasl.jaas.config", &login)]].concat();
    let get = |name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
    Options::gather(mechanism, get, || Ok(Vec::new())).expect("valid")
}

/// The first byte chooses a mechanism's server, or a SCRAM client. Newlines part the messages.
pub(super) fn run(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else { return };
    let mut messages = rest.split(|&byte| byte == b'\n');
    let Some(offer) = SERVER.offers.get(usize::from(choice)) else {
        let options = options(Mechanism::Scram(Scram::Sha256), "username=a password=p", &[]);
        let config = ClientConfig::read(&options).expect("valid");
        let (mut client, _) = Client::new(&config, 0).expect("it begins");
        let outcome = messages
            .map(|it| client.answer(it))
            .find(|it| matches!(it, Ok(Progress::Done) | Err(_)));
        return assert_ne!(outcome, Some(Ok(Progress::Done)));
    };
    let mut server = Server::new(offer, 0);
    _ = messages.try_for_each(|message| {
        let step = server.answer(message, &*USERS, NOW_MS)?;
        assert!(matches!(step, Step::Challenge(_)) || message.ends_with(PASSWORD.as_bytes()));
        Ok::<(), Refusal>(())
    });
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let nonce = "0".repeat(32);
    let scram = format!("n,a=a,n=a,r=own\nc=biws,r=own{nonce},p={}=", "A".repeat(43));
    let token = format!("eyJhbGciOiJFUzI1NiIsImtpZCI6IjEifQ.eyJzdWIiOiJhIn0.{}", "A".repeat(86));
    let seeds = [
        format!("\0a\0a\0{PASSWORD}"),
        format!("\x01{scram}"),
        format!("\x02{scram}"),
        format!("\x03n,a=a,\x01host=h\x01auth=Bearer {token}\x01\x01\n\x01"),
        format!("\x04r={nonce}x,s=AA==,i=4096\nv=AAAA"),
    ];
    seeds.map(String::into_bytes).into()
}
