# Build it from the repository's root: docker build -f docker/Dockerfile -t citypro .
FROM rust:1.95-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin citypro && scripts/notices > THIRD-PARTY-NOTICES.txt

FROM debian:bookworm-slim
# curl and jq are for health checks and enrolment.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl jq libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 citypro \
    && install -d -o citypro -m 700 /var/lib/citypro
COPY --from=build /source/target/release/citypro /usr/local/bin/
COPY --from=build /source/LICENSE /source/THIRD-PARTY-NOTICES.txt /usr/share/doc/citypro/
COPY docker/enrol /usr/local/bin/citypro-enrol
USER 10001
ENV CITYPRO_DATA=/var/lib/citypro CITYPRO_LOG_FORMAT=json
VOLUME /var/lib/citypro
ENTRYPOINT ["citypro"]
CMD ["--help"]
