# From the root of the repository: docker build -f deploy/Dockerfile -t ordercast .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package ordercast

FROM debian:bookworm-slim
COPY --from=build /source/target/release/ordercast /usr/local/bin/
RUN install -d -o 10001 -g 10001 -m 0700 /data
USER 10001:10001
EXPOSE 7001
ENTRYPOINT ["ordercast"]
CMD ["node"]
