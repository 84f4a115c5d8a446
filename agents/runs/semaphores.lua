-- Reads an organization's semaphores, after expiring the hourly entries.
-- Returns {permit count, hourly count, seconds until hourly capacity}, or nil if the sets are stale.
local marker, permits, hourly_runs = KEYS[1], KEYS[2], KEYS[3]
local max_hourly = tonumber(ARGV[1])

if redis.call('GET', marker) ~= string.match(redis.call('INFO', 'server'), 'run_id:(%x+)') then
  return nil
end

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
redis.call('ZREMRANGEBYSCORE', hourly_runs, '-inf', now - 3600)

local hourly_count = redis.call('ZCARD', hourly_runs)
local excess = hourly_count - max_hourly
local oldest = excess >= 0 and redis.call('ZRANGE', hourly_runs, excess, excess, 'WITHSCORES')[2]
return {
  redis.call('ZCOUNT', permits, 0, 0), hourly_count, oldest and math.ceil(oldest + 3600 - now) or 0
}
