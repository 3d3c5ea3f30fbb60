//! A client of the core's API.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, Method, RequestBuilder};
use serde_json::{Value, json};

pub fn web_client() -> ClientBuilder {
    #[expect(deprecated, reason = "tests need no post-quantum key exchange")]
    rustls::crypto::ring::default_provider().install_default().ok();
    // A server closes a connection that has been silent for 30 s, and a request sent at that moment would fail.
    Client::builder().no_proxy().pool_idle_timeout(Duration::from_secs(20))
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub client: Client,
}

impl Api {
    pub async fn sign_in(url: &str, password: &str) -> Self {
        Self::sign_in_with(web_client().build().unwrap(), url, password).await
    }

    pub async fn sign_in_with(client: Client, url: &str, password: &str) -> Self {
        let anonymous = Self { url: url.to_owned(), token: String::new(), client };
        let reply = anonymous.post("login", json!({ "username": "admin", "password": password })).await;
        Self { token: reply["token"].as_str().unwrap().to_owned(), ..anonymous }
    }

    pub fn request(&self, method: &str, route: &str) -> RequestBuilder {
        let method: Method = method.parse().unwrap();
        self.client.request(method, format!("{}/api/v1/{route}", self.url)).bearer_auth(&self.token)
    }

    pub async fn call(&self, method: &str, route: &str, body: Value) -> (u16, Value) {
        let response = self.request(method, route).json(&body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    pub async fn succeed(&self, method: &str, route: &str, body: Value) -> Value {
        let (status, reply) = self.call(method, route, body).await;
        assert!(status < 300, "{method} {route} gave {status}: {reply}");
        reply
    }

    /// Checks that the call fails with this status, and gives its message.
    pub async fn fail(&self, expected: u16, method: &str, route: &str, body: Value) -> String {
        let (status, reply) = self.call(method, route, body).await;
        assert_eq!(status, expected, "{method} {route} gave {reply}");
        reply["error"].as_str().unwrap().to_owned()
    }

    pub async fn get(&self, route: &str) -> Value {
        self.succeed("GET", route, Value::Null).await
    }

    pub async fn post(&self, route: &str, body: Value) -> Value {
        self.succeed("POST", route, body).await
    }

    pub async fn items(&self, route: &str) -> Vec<Value> {
        self.get(route).await["items"].as_array().unwrap().clone()
    }

    pub async fn feed(&self, name: &str) -> Value {
        self.items("feeds").await.into_iter().find(|feed| feed["name"] == name).unwrap_or_default()
    }

    /// The rows of a query's answer.
    pub async fn query(&self, sql: &str) -> Value {
        self.post("query", json!({ "sql": sql, "purpose": "a test" })).await["rows"].take()
    }
}
