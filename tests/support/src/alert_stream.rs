//! A client of the live stream of alerts.

use serde_json::Value;

use crate::Api;

pub struct AlertStream {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl AlertStream {
    pub async fn open(api: &Api) -> Self {
        let response = api.request("GET", "alerts/stream").send().await.unwrap().error_for_status().unwrap();
        Self { response, unread: Vec::new() }
    }

    /// The `data` of the next alert, which is its rule's result.
    pub async fn next_result(&mut self) -> Value {
        serde_json::from_slice::<Value>(&self.next_alert().await).unwrap()["data"].take()
    }

    /// As JSON.
    pub async fn next_alert(&mut self) -> Vec<u8> {
        loop {
            let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') else {
                self.unread.extend(self.response.chunk().await.unwrap().expect("the stream ended"));
                continue;
            };
            if let Some(alert) = Vec::from_iter(self.unread.drain(..=end)).strip_prefix(b"data: ") {
                return alert.to_vec();
            }
        }
    }
}
