# From the repository's root:  docker build -f tools/deploy/Dockerfile -t kernq:0.1.0 .
# For the CPU alone, set both arguments to debian:12-slim.
ARG BUILD_IMAGE=nvidia/cuda:13.0.0-cudnn-devel-ubuntu24.04
ARG RUN_IMAGE=nvidia/cuda:13.0.0-cudnn-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN tools/scripts/install-packages make && make dist

FROM ${RUN_IMAGE}
COPY --from=build /source/build/dist/kernq /opt/kernq
RUN useradd --uid 10001 --user-group --no-create-home kernq && \
    install -d -o kernq -g kernq -m 700 /var/lib/kernq
ENV PATH=/opt/kernq/bin:${PATH} KERNQ_DIR=/var/lib/kernq
USER 10001:10001
VOLUME /var/lib/kernq
ENTRYPOINT ["kernq"]
CMD ["up"]
