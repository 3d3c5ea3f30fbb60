//! A URL that is polled. Each poll is a whole list, so a row that was in an earlier one is a repeat.

mod paging;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use chrono::DateTime;
use citypro_broker::blocking;
use citypro_model::source;
use reqwest::header::{
    CONTENT_LENGTH, ETAG, HeaderMap, HeaderName, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, RETRY_AFTER,
    TRANSFER_ENCODING,
};
use reqwest::{Client, Response, StatusCode, Url, Version};
use serde::{Deserialize, Serialize};

use super::web::{read_body, web_client};
use super::{Source, poll_interval};
use crate::delivery::Delivery;
use crate::feed::{Feed, Problem};
use crate::settings::reveal;
use crate::sweep::Sweep;

const POSITION: &str = "url";
const MAX_PAGES: usize = 100_000;
const MAX_REFETCHES: usize = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

pub struct PolledUrl {
    settings: source::PolledUrl,
    url: Url,
    /// The URL without its query, which may hold a key.
    name: String,
    headers: HeaderMap,
    interval: Duration,
    client: Client,
}

/// What lets the server answer that nothing has changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

impl PolledUrl {
    pub fn open(settings: &source::PolledUrl, folder: &Path) -> anyhow::Result<Self> {
        let url = Url::parse(&reveal(&settings.url, folder)?).context("`url`")?;
        ensure!(matches!(url.scheme(), "http" | "https"), "`url` must start with http:// or https://");
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let header = || anyhow::Ok((HeaderName::try_from(name)?, reveal(value, folder)?.parse()?));
            let (name, value) = header().with_context(|| format!("header {name:?}"))?;
            headers.insert(name, value);
        }
        Ok(Self {
            name: format!("{}{}", url.origin().ascii_serialization(), url.path()),
            interval: poll_interval(settings.interval, 60)?,
            client: web_client(&url)?,
            settings: settings.clone(),
            url,
            headers,
        })
    }

    async fn poll(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        let known: Validators = feed.position(POSITION).await?.unwrap_or_default();
        let (mut sweep, mut seen, mut pages) = (Sweep::new(feed), HashMap::new(), HashSet::new());
        let (mut next, mut validators) = (Some(paging::first(self.settings.paging.as_ref(), &self.url)), known.clone());
        // A trial reads a second page, to show that the paging works.
        while let Some(url) = next.filter(|_| pages.len() < 2 || !sweep.has_enough()) {
            ensure!(
                url.origin() == self.url.origin(),
                "the next page is on another server, {}",
                url.origin().ascii_serialization()
            );
            let is_first = pages.is_empty();
            let response = self.fetch(feed, &url, is_first.then_some(&known)).await?;
            if response.status() == StatusCode::NOT_MODIFIED {
                return Ok(());
            }
            let headers = response.headers().clone();
            let states_its_end = states_its_end(&response);
            let mut body = read_body(response).await?;
            if !states_its_end {
                body = self.confirmed(feed, &url, body).await?;
            }
            ensure!(
                pages.insert(blake3::hash(&body)),
                "two pages are the same, so the server does not follow `paging`"
            );
            ensure!(pages.len() <= MAX_PAGES, "there are over {MAX_PAGES} pages");

            let (settings, reading, input) = (self.settings.clone(), feed.clone(), self.name.clone());
            let (mut page, body) =
                blocking(move || read_page(&settings, &reading, &input, &body).map(|page| (page, body))).await?;
            next = paging::next(self.settings.paging.as_ref(), &url, &headers, &body, page.received())?;
            if feed.contract().key.is_empty() {
                page.identify_by_values(feed.contract(), &[], &mut seen);
            }
            sweep.add(page).await?;
            // A first page that is unchanged says nothing of the others, or of any rest of itself that was cut off.
            let is_whole = is_first && states_its_end;
            let header =
                |name| headers.get(name).and_then(|value| value.to_str().ok()).filter(|_| is_whole).map(str::to_owned);
            validators = Validators { etag: header(ETAG), last_modified: header(LAST_MODIFIED) };
        }
        let closing = Delivery::empty(feed.contract());
        sweep.finish(if validators == known { closing } else { closing.at(POSITION, &validators)? }).await
    }

    /// For a body that ended only by its connection's closing. One that stops within a line must come alike twice.
    async fn confirmed(&self, feed: &Feed, url: &Url, mut body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        for _ in 0..MAX_REFETCHES {
            // JSON and the binary formats show by themselves whether they are whole.
            let is_table = !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) && !body.contains(&0);
            if !is_table || matches!(body.last(), None | Some(b'\n' | b'\r')) {
                return Ok(body);
            }
            let again = read_body(self.fetch(feed, url, None).await?).await?;
            if std::mem::replace(&mut body, again) == body {
                return Ok(body);
            }
        }
        bail!("its replies state no length and stop within a line, each in another place, so they may be cut short")
    }

    async fn fetch(&self, feed: &Feed, url: &Url, known: Option<&Validators>) -> anyhow::Result<Response> {
        loop {
            let mut request = self.client.get(url.clone()).headers(self.headers.clone());
            let conditions = known
                .iter()
                .flat_map(|known| [(IF_NONE_MATCH, &known.etag), (IF_MODIFIED_SINCE, &known.last_modified)]);
            for (name, value) in conditions.filter_map(|(name, value)| Some((name, value.as_ref()?))) {
                request = request.header(name, value);
            }
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            let status = response.status();
            if status.is_success() || status == StatusCode::NOT_MODIFIED {
                return Ok(response);
            }
            let Some(wait) = retry_after(response.headers(), feed.now()).filter(|_| !feed.is_trial()) else {
                bail!("the server answered {status}");
            };
            feed.set_problem(
                Problem::SourceFailed,
                Some(format!("Its server answered {status}, and asked the edge to wait.")),
            );
            tokio::time::sleep(wait).await;
        }
    }
}

#[async_trait]
impl Source for PolledUrl {
    async fn run(&self, feed: &Arc<Feed>) -> anyhow::Result<()> {
        loop {
            let started = feed.now();
            self.poll(feed).await.with_context(|| self.name.clone())?;
            feed.caught_up(started).await?;
            tokio::time::sleep(self.interval).await;
        }
    }

    fn rest(&self) -> Duration {
        self.interval.min(Duration::from_secs(60))
    }
}

fn states_its_end(response: &Response) -> bool {
    response.version() >= Version::HTTP_2
        || [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| response.headers().contains_key(name))
}

fn read_page(settings: &source::PolledUrl, feed: &Feed, input: &str, body: &[u8]) -> anyhow::Result<Delivery> {
    let read = |rows: &[u8]| Delivery::read(feed.contract(), input, rows, feed.previous_time());
    match &settings.rows {
        Some(path) => {
            let rows = paging::json_at(body, path)?.with_context(|| format!("the reply has nothing at `{path}`"))?;
            read(rows.get().as_bytes())
        }
        None => read(body),
    }
}

fn retry_after(headers: &HeaderMap, now: i64) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => Duration::from_micros(
            (DateTime::parse_from_rfc2822(text).ok()?.timestamp_micros() - now).max(0).cast_unsigned(),
        ),
    };
    Some(wait.clamp(Duration::from_secs(1), LONGEST_WAIT))
}
