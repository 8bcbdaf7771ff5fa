FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source

# The dependencies come first, so that a change to the code reuses their layer.
COPY pyproject.toml ./
RUN python -m venv /opt/oppscore \
    && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && /opt/oppscore/bin/pip install --quiet --requirement requirements.txt
COPY . ./
RUN /opt/oppscore/bin/pip install --quiet --no-deps . \
    && find /opt/oppscore -type d -name tests -prune -exec rm -r {} +


FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --no-create-home oppscore && install -d -o oppscore /data
COPY --from=build /opt/oppscore /opt/oppscore
# The install is read-only. Numba's machine code goes beside the data, so it is compiled once.
# So does the temporary file of retired deals, since /tmp may be memory.
ENV PATH=/opt/oppscore/bin:$PATH NUMBA_CACHE_DIR=/data/.numba SQLITE_TMPDIR=/data
USER 10001
WORKDIR /data
ENTRYPOINT ["oppscore"]
CMD ["--help"]
