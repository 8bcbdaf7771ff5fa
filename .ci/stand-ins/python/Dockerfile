# Stands in for the official Python image. Its pip installs from a folder instead of an index.
FROM stand-in/debian
COPY wheels /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels LANG=C.UTF-8
CMD ["python3"]
