# From the repository's root: docker build --file deploy/Dockerfile --tag cbir-node .
FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md /source/
COPY cbir_node /source/cbir_node
COPY workers /source/workers
RUN python -m venv /opt/cbir-node \
 && /opt/cbir-node/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgresql]'

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home --home-dir /var/lib/cbir-node cbir-node \
 && chmod 700 /var/lib/cbir-node
COPY --from=build /opt/cbir-node /opt/cbir-node
ENV PATH=/opt/cbir-node/bin:$PATH
USER 10001
VOLUME /var/lib/cbir-node
EXPOSE 11112 8080
ENTRYPOINT ["cbir-node"]
CMD ["serve"]
