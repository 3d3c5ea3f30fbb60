//! Calls that are signed as the Standard Webhooks specification says.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use citypro_model::api::Notification;
use citypro_model::time::{self, MICROS_PER_SECOND};
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use ring::hmac;

use super::failure::{SEND_TIMEOUT, SendError, unreachable};
use crate::error::Result;
use crate::outbound::{client_for, private_url};

/// Of the body. It rises when a receiver could misread it, and not for a new member.
const FORMAT: u32 = 1;

/// As a receiver's library takes it.
pub fn spell_secret(secret: &[u8]) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(secret))
}

pub async fn call(url: &str, secret: &[u8], id: &str, notification: &Notification) -> Result<(), SendError> {
    let status = post(url, secret, id, notification)
        .await
        .map_err(|cause| SendError::ForNow(unreachable(cause.as_ref()).unwrap_or_else(|| format!("{cause:#}"))))?;
    let may_pass =
        status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    match format!("it answered {status}") {
        _ if status.is_success() => Ok(()),
        cause if may_pass => Err(SendError::ForNow(cause)),
        cause => Err(SendError::ForGood(cause)),
    }
}

async fn post(url: &str, secret: &[u8], id: &str, notification: &Notification) -> anyhow::Result<StatusCode> {
    let (url, body, now) = (private_url(url)?, serde_json::to_string(notification)?, time::now() / MICROS_PER_SECOND);
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), format!("{id}.{now}.{body}").as_bytes());
    let request = client_for(&url, SEND_TIMEOUT)?
        .post(url)
        .header(CONTENT_TYPE, "application/json")
        .header("citypro-format", FORMAT)
        .header("webhook-id", id)
        .header("webhook-timestamp", now)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
    Ok(request.body(body).send().await.map_err(reqwest::Error::without_url)?.status())
}
