FROM python:3.11-slim
WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir --constraint constraints.txt '.[aws,google,azure,postgres]' && useradd --create-home swarmgate
USER swarmgate
WORKDIR /home/swarmgate
RUN mkdir data
EXPOSE 4747
ENTRYPOINT ["swarmgate"]
CMD ["serve", "--config", "/etc/swarmgate.yaml", "--host", "0.0.0.0", "--log-format", "json"]
