select 'replaced' as state
