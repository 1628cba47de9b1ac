select 'original' as state
