CREATE TABLE tickets (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  title text NOT NULL,
  priority integer NOT NULL,
  status text NOT NULL DEFAULT 'open'
);
CREATE TABLE comments (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  ticket integer NOT NULL REFERENCES tickets,
  body text NOT NULL
);
