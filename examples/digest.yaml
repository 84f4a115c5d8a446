# Each weekday morning, drafts a digest of what was published since the last one.
name: Morning digest
schedule: 0 8 * * 1-5
timezone: UTC
max_tokens: 300000
tools:
  world: allow
  documents_list: allow
  documents_read: allow
  documents_create: allow
prompt: |
  Write a digest of the documents that were published since your last digest.

  1. Call world. Your newest run that succeeded tells you when the last digest was made. If there
     is none, cover the past seven days.
  2. List the published documents that have changed since then, and read each at its
     published_revision. Leave out earlier digests.
  3. If there are none, create nothing, and answer "Nothing new."
  4. Otherwise create one draft, titled "Digest for" and today's date. Give each document a heading
     and two sentences at most, with the most important first. Say only what the documents say.

  Answer with the digest's title and the number of documents that it covers.
