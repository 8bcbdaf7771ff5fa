# Stands in for apache/kafka: the same broker, user, folders, volumes and command.
FROM stand-in/debian
COPY java /opt/java
COPY libs /opt/kafka/libs
COPY run /etc/kafka/docker/run
RUN useradd --uid 1000 --create-home appuser \
    && mkdir -p /opt/kafka/config /var/lib/kafka/data /etc/kafka/secrets /mnt/shared/config \
    && chown -R appuser /opt/kafka/config /var/lib/kafka /etc/kafka /mnt/shared/config
USER appuser
EXPOSE 9092
VOLUME ["/etc/kafka/secrets", "/var/lib/kafka/data", "/mnt/shared/config"]
CMD ["/etc/kafka/docker/run"]
