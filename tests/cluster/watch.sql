-- For partitions.py: PostgreSQL itself records each use of space, and each end of an upload, as it commits.
CREATE TABLE watched_usage (bytes BIGINT);
CREATE TABLE watched_uploads (id TEXT, ending BIGINT);

CREATE FUNCTION watch() RETURNS TRIGGER LANGUAGE plpgsql AS $$
DECLARE
  uploading CONSTANT BIGINT := 1;
BEGIN
  INSERT INTO watched_usage SELECT (SELECT SUM(stored_bytes) FROM projects) +
    (SELECT COALESCE(SUM(reserved_bytes), 0) FROM checkpoints WHERE state = uploading);
  IF TG_OP = 'INSERT' THEN
    INSERT INTO watched_uploads VALUES (NEW.id, NULL);
  ELSIF OLD.state = uploading AND NEW.state <> uploading THEN
    INSERT INTO watched_uploads VALUES (NEW.id, NEW.state);
  END IF;
  RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER watch AFTER INSERT OR UPDATE ON checkpoints
  DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION watch();
